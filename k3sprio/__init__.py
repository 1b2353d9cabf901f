"""Priority work starts at once on a single-node k3s box, and batch work survives it."""

__version__ = "0.1.0"
