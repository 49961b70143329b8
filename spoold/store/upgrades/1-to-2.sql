-- Format 1 did not record which attempts left output. The daemon measures these as it runs.
INSERT INTO outputs (task, attempt, failed, ended_at)
    SELECT task, number, state != 'succeeded', ended_at FROM attempts WHERE ended_at IS NOT NULL;

-- Format 1 forgot a dependency when what was needed was pruned. The reason still names it.
INSERT OR IGNORE INTO dependencies (task, needs)
    SELECT id, CAST(substr(reason, length('it was to run after batch ')) AS INTEGER) FROM tasks
    WHERE state = 'skipped' AND batch IS NULL AND reason LIKE 'it was to run after %';
