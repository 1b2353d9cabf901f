"""The command line. Commands import their heavy parts when called, so each starts quickly."""
