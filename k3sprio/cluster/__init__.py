"""Kubernetes: the watches, the webhook, gates, resizes and events."""
