"""Priority work starts at once on a single k3s node, and batch work survives it.

Only `k3sprio.api` is public. Every other module is internal, and may change in any release.
"""

__version__ = "0.1.0"
