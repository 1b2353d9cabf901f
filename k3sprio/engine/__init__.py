"""The control loop, and the ports that it needs."""
