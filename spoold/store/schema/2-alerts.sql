-- Failures that nobody has been told of yet.
CREATE TABLE IF NOT EXISTS alerts (
    id     INTEGER PRIMARY KEY,
    task   INTEGER NOT NULL,
    state  TEXT NOT NULL,
    reason TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS alerts_by_task ON alerts (task);
