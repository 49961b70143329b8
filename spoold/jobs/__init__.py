"""Jobs: their schedules, their crontabs, and watching for runs that do not happen."""
