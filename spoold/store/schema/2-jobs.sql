-- How far each job's schedule has been served. A row changes in the commit that accepts the run.
CREATE TABLE IF NOT EXISTS schedules (
    name          TEXT PRIMARY KEY,
    fields        TEXT NOT NULL,  -- cron's five; a line for each expression
    served        REAL NOT NULL,  -- each due time up to here, before jitter, has had its run
    zone          TEXT,           -- NULL for the host's
    owes_boot_run INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- At most one row: the latest boot that has made the @reboot jobs due.
CREATE TABLE IF NOT EXISTS last_boot (boot TEXT NOT NULL);

-- What is known of each configured job. It outlives the pruning of the job's runs.
CREATE TABLE IF NOT EXISTS jobs (
    name          TEXT PRIMARY KEY,
    expected_from REAL NOT NULL,  -- `expect` counts from here: its last success, or its first day
    last_state    TEXT,
    success_at    REAL,
    duration      REAL            -- of the last run that ran
) WITHOUT ROWID;

-- The unfinished tasks that have caused another to be skipped, and when they first did.
CREATE TABLE IF NOT EXISTS blockers (task INTEGER PRIMARY KEY, since REAL NOT NULL);

-- When each job's pause ends, or ran out. Infinity means that it lasts until `resume`.
CREATE TABLE IF NOT EXISTS job_pauses (name TEXT PRIMARY KEY, until REAL NOT NULL) WITHOUT ROWID;
