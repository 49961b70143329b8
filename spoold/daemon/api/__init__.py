"""The commands and queries that the daemon answers on its socket."""
