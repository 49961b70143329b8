"""One module for each subcommand: it parses its arguments, calls, and prints."""
