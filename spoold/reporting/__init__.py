"""Words for people: values as text, the daemon's journal, and its current troubles."""
