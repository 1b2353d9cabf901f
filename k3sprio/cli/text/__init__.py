"""Text for commands to print. Unlike the modules beside it, these load only when needed."""
