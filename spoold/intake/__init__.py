"""From a file in a spool directory to an accepted task: watch, settle, claim."""
