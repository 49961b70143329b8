"""Jobs: names that recur, whether spoold's calendar runs them or cron does.

`calendar` makes a run when a schedule falls due, from what `source` finds the command to be.
`watch` keeps each job's standing and reports those that are overdue, and `status` describes them.
`crontab` reads crontabs, `cron_line` says what one line means, and `takeover` checks the host's.
`importer` turns a crontab into jobs.
"""
