"""The real engine on local processes, with no root and no cluster."""
