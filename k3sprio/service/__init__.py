"""The service on a real node: its wiring, and how it observes and enforces."""
