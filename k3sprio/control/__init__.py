"""The socket between the service and its clients, the metrics, and a status as text."""
