-- The idempotency keys of the latest submissions. They are read only when a caller repeats one
-- whose reply was lost, so they need no index. A row outlives the pruning of its task.
CREATE TABLE IF NOT EXISTS submission_keys (
    number    INTEGER PRIMARY KEY,
    submitter INTEGER NOT NULL,
    key       TEXT NOT NULL,
    task      INTEGER NOT NULL
);

-- What a bare `wait` looks back at, less what its session has been told of after so many attempts.
CREATE INDEX IF NOT EXISTS setbacks ON tasks (ended_at) WHERE reason IS NOT NULL AND batch IS NULL;
CREATE TABLE IF NOT EXISTS told (
    task     INTEGER NOT NULL,
    session  TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    PRIMARY KEY (task, session)
) WITHOUT ROWID;

CREATE TRIGGER forget_told AFTER DELETE ON tasks BEGIN
    DELETE FROM told WHERE task = old.id;
END;
