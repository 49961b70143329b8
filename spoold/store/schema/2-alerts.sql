-- The ends of tasks that are yet to be turned into hooks and letters.
CREATE TABLE IF NOT EXISTS alerts (
    id     INTEGER PRIMARY KEY,
    task   INTEGER NOT NULL,
    state  TEXT NOT NULL,
    reason TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS alerts_by_task ON alerts (task);

-- The troubles that have had their alert, and have not ended.
CREATE TABLE IF NOT EXISTS alarms (subject TEXT PRIMARY KEY) WITHOUT ROWID;

-- Reports that sendmail has not taken yet. One mail carries all that a recipient has here.
CREATE TABLE IF NOT EXISTS letters (
    id      INTEGER PRIMARY KEY,
    sender  INTEGER NOT NULL,  -- whom sendmail runs as
    address TEXT NOT NULL,
    written REAL NOT NULL,
    subject TEXT NOT NULL,
    report  TEXT NOT NULL,     -- empty if a digest would give only its subject
    unless  INTEGER,           -- a task: the letter is held while its caller may still be told
    hook    INTEGER            -- the hook that is sending it
);
CREATE INDEX IF NOT EXISTS letters_by_recipient ON letters (sender, address, hook) WHERE unless IS NULL;
CREATE INDEX IF NOT EXISTS letters_held ON letters (unless) WHERE unless IS NOT NULL;
