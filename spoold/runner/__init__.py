"""The resident process that runs the daemon's attempts, and its files. Standard library only."""
