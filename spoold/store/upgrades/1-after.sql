-- From format 1: fill the new tables from those that were set aside.

-- The triggers would count each task a second time.
CREATE TEMP TABLE old_tallies AS SELECT * FROM tallies;
INSERT INTO tasks SELECT *, NULL FROM old_tasks;
INSERT OR REPLACE INTO tallies SELECT * FROM old_tallies;
DROP TABLE old_tallies;

-- No id is used twice, not even that of a task which was pruned or is yet to be loaded.
DELETE FROM sqlite_sequence WHERE name = 'tasks';
INSERT INTO sqlite_sequence SELECT 'tasks', seq FROM sqlite_sequence WHERE name = 'old_tasks';

INSERT INTO batches SELECT * FROM old_batches;
INSERT INTO attempts SELECT * FROM old_attempts;

-- Format 1 forgot a dependency when what was needed was pruned. The reason still names it.
INSERT OR IGNORE INTO dependencies
    SELECT id, CAST(substr(reason, length('it was to run after batch ')) AS INTEGER) FROM tasks
    WHERE state = 'skipped' AND batch IS NULL AND reason LIKE 'it was to run after %';

DROP TABLE old_tasks;
DROP TABLE old_batches;
DROP TABLE old_attempts;
