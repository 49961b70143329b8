"""Storing, limiting and reading what tasks print."""
