"""The messages on the daemon's socket, and their clients."""
