"""What happened, in SQLite: the service writes through `recorder`, all others use `reader`."""
