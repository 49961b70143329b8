"""Every decision about a task after it is accepted."""
