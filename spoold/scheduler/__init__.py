"""Every decision about a task after it is accepted. Start reading at core.py."""
