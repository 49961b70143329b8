-- From format 1. A hook that was running cannot be adopted, so it runs again.
INSERT INTO alerts SELECT id, task, state, reason FROM old_alerts;
DROP TABLE old_alerts;
