-- The idempotency keys of the latest submissions. They are read only when a caller repeats one
-- whose reply was lost, so they need no index. A row outlives the pruning of its task.
CREATE TABLE IF NOT EXISTS submission_keys (
    number    INTEGER PRIMARY KEY,
    submitter INTEGER NOT NULL,
    key       TEXT NOT NULL,
    task      INTEGER NOT NULL
);

-- What a bare `wait` looks back at.
CREATE INDEX IF NOT EXISTS setbacks ON tasks (ended_at) WHERE reason IS NOT NULL AND batch IS NULL;

-- The failures that each session has seen, so that a bare `wait` reports each only once.
CREATE TABLE IF NOT EXISTS acknowledgements (
    task     INTEGER NOT NULL,
    session  TEXT NOT NULL,
    attempts INTEGER NOT NULL,  -- how many the task had then; a later one is reported again
    PRIMARY KEY (task, session)
) WITHOUT ROWID;

CREATE TRIGGER forget_acknowledgements AFTER DELETE ON tasks BEGIN
    DELETE FROM acknowledgements WHERE task = old.id;
END;
