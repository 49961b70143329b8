-- The ends of tasks that are yet to be turned into hooks and mail.
CREATE TABLE IF NOT EXISTS alerts (
    id     INTEGER PRIMARY KEY,
    task   INTEGER NOT NULL,
    state  TEXT NOT NULL,
    reason TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS alerts_by_task ON alerts (task);

-- The troubles that have had their alert, and have not ended.
CREATE TABLE IF NOT EXISTS alarms (subject TEXT PRIMARY KEY) WITHOUT ROWID;

-- Who has been mailed that a scheduled job or a cron line fails, until it next succeeds.
CREATE TABLE IF NOT EXISTS streaks (
    name      TEXT NOT NULL,
    uid       INTEGER NOT NULL,
    address   TEXT NOT NULL,
    failures  INTEGER NOT NULL,
    mailed_at REAL NOT NULL,  -- when the last run that was mailed was accepted
    PRIMARY KEY (name, uid, address)
) WITHOUT ROWID;

-- Reports that sendmail has not taken yet. One mail carries all that a recipient has here.
CREATE TABLE IF NOT EXISTS outbox (
    id         INTEGER PRIMARY KEY,
    sender     INTEGER NOT NULL,  -- whom sendmail runs as
    address    TEXT NOT NULL,
    written_at REAL NOT NULL,
    subject    TEXT NOT NULL,
    body       TEXT NOT NULL,     -- empty if a digest would give only its subject
    held_for   INTEGER,           -- a task whose caller may yet get the result, and need no mail
    hook       INTEGER            -- the hook that is sending it
);
CREATE INDEX IF NOT EXISTS outbox_by_recipient ON outbox (sender, address, hook) WHERE held_for IS NULL;
CREATE INDEX IF NOT EXISTS outbox_held ON outbox (held_for) WHERE held_for IS NOT NULL;
