"""A job runner for one Linux host."""

__version__ = "0.2.0"
