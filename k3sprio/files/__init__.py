"""Reading files as people really save them, and writing files that survive a power cut."""
