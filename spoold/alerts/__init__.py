"""Telling people about the ends of tasks, and about troubles.

`alerter` notices what needs an alert, `audience` says who gets it, `streaks` holds back repeats,
and `report` words it. It goes out as one of the `hooks`: either the user's own command, or sendmail
by way of the `outbox` and `mime`.
"""
