"""Storing, limiting and reading what tasks print.

A runner stores output with `recorder`, `order` and `writer`. The daemon reads it with `reader`,
`log_reader` and `followers`, and removes the oldest with `limit`. The two meet only on disk, in
the files of `stream`, `room` and `bookmark`, so either can go on without the other.
"""
