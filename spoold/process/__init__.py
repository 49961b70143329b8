"""Spawning, owning and ending a tree of processes. Standard library only."""
