"""Making batch work yield the node's link, with no tool but the kernel."""
