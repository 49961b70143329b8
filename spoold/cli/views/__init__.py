"""Drawing replies as tables, charts and metrics."""
