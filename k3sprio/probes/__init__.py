"""Liveness and startup probes: reading their results, and stopping a hung container."""
