"""Where things are, and what the config file says."""
