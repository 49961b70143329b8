-- The idempotency keys of the latest submissions. They are read only when a caller repeats one
-- whose reply was lost, so they need no index. A row outlives the pruning of its task.
CREATE TABLE IF NOT EXISTS submission_keys (
    number    INTEGER PRIMARY KEY,
    submitter INTEGER NOT NULL,
    key       TEXT NOT NULL,
    task      INTEGER NOT NULL
);
