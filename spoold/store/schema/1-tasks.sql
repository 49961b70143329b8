-- The files of this folder, in name order, are the newest format. See migrations.py.
-- Times are seconds since the epoch. The columns of `tasks` and `attempts` are the fields of
-- `Task` and `Attempt` in the model, in the same order.

-- One row. Its id marks this state's claims in a spool directory that daemons share.
CREATE TABLE IF NOT EXISTS identity (id TEXT NOT NULL);
INSERT INTO identity SELECT lower(hex(randomblob(6))) WHERE NOT EXISTS (SELECT 1 FROM identity);

-- Tasks and batches. An id is never used twice, and a batch's tasks have the ids that follow it.
-- Hooks have ids below 0, and are removed when they end.
CREATE TABLE IF NOT EXISTS tasks (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    kind         TEXT NOT NULL,
    name         TEXT NOT NULL,
    queue        TEXT NOT NULL,
    uid          INTEGER NOT NULL,
    submitter    INTEGER NOT NULL,
    accepted_at  REAL NOT NULL,
    state        TEXT NOT NULL,
    reason       TEXT,
    batch        INTEGER,
    stage        INTEGER,
    priority     INTEGER NOT NULL,
    weight       INTEGER NOT NULL CHECK (weight >= 0),
    hold         TEXT,
    not_before   REAL,
    unique_key   TEXT,
    note         TEXT,
    attempts     INTEGER NOT NULL,
    retries_used INTEGER NOT NULL,
    started_at   REAL,
    ended_at     REAL,
    exit_code    INTEGER,
    signal       INTEGER,
    locks        TEXT,
    skipped_for  TEXT,
    CHECK ((batch IS NULL) = (stage IS NULL)),
    CHECK ((ended_at IS NULL) = (state = 'queued' OR state = 'running')),
    CHECK ((reason IS NULL) = (ended_at IS NULL OR state = 'succeeded' OR state = 'released')),
    CHECK (hold IS NULL OR state = 'queued')
);

-- Each question that the scheduler asks has an index that holds only the rows in question.
CREATE INDEX IF NOT EXISTS ready ON tasks (queue, weight > 0, submitter, priority DESC, id)
    WHERE state = 'queued' AND hold IS NULL AND kind != 'batch';
CREATE INDEX IF NOT EXISTS timed ON tasks (not_before) WHERE hold = 'delay' OR hold = 'at';
CREATE INDEX IF NOT EXISTS staged ON tasks (batch, stage) WHERE hold = 'stage';
CREATE INDEX IF NOT EXISTS refused ON tasks (uid) WHERE hold = 'account';
CREATE INDEX IF NOT EXISTS unfinished ON tasks (batch, stage, queue) WHERE ended_at IS NULL;
CREATE INDEX IF NOT EXISTS unsuccessful ON tasks (batch, stage) WHERE batch IS NOT NULL AND reason IS NOT NULL;
CREATE UNIQUE INDEX IF NOT EXISTS keyed ON tasks (queue, uid, unique_key)
    WHERE unique_key IS NOT NULL AND ended_at IS NULL;
CREATE INDEX IF NOT EXISTS named ON tasks (name);
CREATE INDEX IF NOT EXISTS ended ON tasks (queue, ended_at) WHERE ended_at IS NOT NULL AND batch IS NULL;
CREATE INDEX IF NOT EXISTS failures ON tasks (ended_at)
    WHERE reason IS NOT NULL AND state != 'cancelled' AND state != 'skipped';

-- Apart from `tasks`, whose rows are rewritten at each change of state.
CREATE TABLE IF NOT EXISTS bodies (
    task   INTEGER PRIMARY KEY,
    spec   TEXT NOT NULL,  -- a `Spec` as JSON; that of a batch's task adds to the batch's
    source BLOB NOT NULL   -- as it was given, untidied
);

-- The standard input of the few tasks that have one. A batch's is that of each of its tasks.
CREATE TABLE IF NOT EXISTS inputs (task INTEGER PRIMARY KEY, stdin BLOB NOT NULL);

-- A batch is accepted with its source alone. Its tasks are written, released, ended and queued
-- again a piece at a time, and this row says how far that has come.
CREATE TABLE IF NOT EXISTS batches (
    id          INTEGER PRIMARY KEY,
    total       INTEGER NOT NULL CHECK (total > 0),
    keep_going  INTEGER NOT NULL,
    loaded      INTEGER NOT NULL CHECK (loaded <= total),
    ended       INTEGER NOT NULL CHECK (ended <= total),
    succeeded   INTEGER NOT NULL CHECK (succeeded <= ended),
    reopening   INTEGER NOT NULL,  -- a `Reopening`: which of its tasks are being queued again
    final_state TEXT,              -- the state that all its queued tasks are being given
    why         TEXT,
    concluded   INTEGER NOT NULL,
    skipped_for TEXT
);
CREATE INDEX IF NOT EXISTS open ON batches (id) WHERE NOT concluded;

-- A row outlives the pruning of what is needed, unless that had succeeded.
CREATE TABLE IF NOT EXISTS dependencies (
    task  INTEGER NOT NULL,
    needs INTEGER NOT NULL CHECK (needs < task),  -- so there is no cycle
    PRIMARY KEY (task, needs)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS dependents ON dependencies (needs);

CREATE TABLE IF NOT EXISTS attempts (
    task        INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    token       TEXT NOT NULL,
    backend     TEXT NOT NULL,
    handle      TEXT NOT NULL,
    slot        INTEGER NOT NULL,
    weight      INTEGER NOT NULL,
    started_at  REAL NOT NULL,
    cancelled   INTEGER NOT NULL,
    state       TEXT NOT NULL,
    reason      TEXT,
    ended_at    REAL,
    duration    REAL,
    exit_code   INTEGER,
    signal      INTEGER,
    cpu_time    REAL,
    peak_memory INTEGER,
    note        TEXT,
    output_lost TEXT,
    output_shortened TEXT,
    PRIMARY KEY (task, number),
    CHECK ((ended_at IS NULL) = (state = 'running'))
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS attempts_by_end ON attempts (ended_at);

-- The tasks that wait for nothing but a lock or a slot, once for each of their locks.
CREATE TABLE IF NOT EXISTS lock_lines (
    uid   INTEGER NOT NULL,
    name  TEXT NOT NULL,
    queue TEXT NOT NULL,
    rank  INTEGER NOT NULL,  -- the task's priority, negated
    task  INTEGER NOT NULL,
    PRIMARY KEY (uid, name, queue, rank, task)
) WITHOUT ROWID;

-- The last starts of each queue that has a rate.
CREATE TABLE IF NOT EXISTS starts (
    queue  TEXT NOT NULL,
    number INTEGER NOT NULL,
    at     REAL NOT NULL,
    PRIMARY KEY (queue, number)
) WITHOUT ROWID;

-- At most one row: the time of this boot by the wall clock. It moves when the clock is set.
CREATE TABLE IF NOT EXISTS clock (boot TEXT NOT NULL, booted_at REAL NOT NULL);

-- What `pause` and `slots` have set. `slots` holds while the config still says `configured`.
CREATE TABLE IF NOT EXISTS overrides (
    queue        TEXT PRIMARY KEY,
    paused_until REAL NOT NULL,  -- 0 if it is not paused, and infinity if until `resume`
    slots        INTEGER,
    configured   INTEGER
) WITHOUT ROWID;

-- How many tasks are in each state `now`, and how many `ever` came to it.
CREATE TABLE IF NOT EXISTS tallies (
    queue     TEXT NOT NULL,
    uid       INTEGER NOT NULL,
    submitter INTEGER NOT NULL,
    state     TEXT NOT NULL,
    now       INTEGER NOT NULL CHECK (now >= 0),
    ever      INTEGER NOT NULL,
    PRIMARY KEY (queue, uid, submitter, state)
) WITHOUT ROWID;

-- All attempts ever, counted by the least bound that their duration stayed within.
CREATE TABLE IF NOT EXISTS durations (
    queue     TEXT NOT NULL,
    uid       INTEGER NOT NULL,
    submitter INTEGER NOT NULL,
    bound     REAL NOT NULL,
    attempts  INTEGER NOT NULL,
    seconds   REAL NOT NULL,
    PRIMARY KEY (queue, uid, submitter, bound)
) WITHOUT ROWID;

CREATE TRIGGER tally_insert AFTER INSERT ON tasks WHEN new.kind != 'batch' BEGIN
    INSERT INTO tallies VALUES (new.queue, new.uid, new.submitter, new.state, 1, 1)
        ON CONFLICT (queue, uid, submitter, state) DO UPDATE SET now = now + 1, ever = ever + 1;
END;

CREATE TRIGGER tally_update AFTER UPDATE OF state ON tasks WHEN new.kind != 'batch' BEGIN
    UPDATE tallies SET now = now - 1
        WHERE (queue, uid, submitter, state) = (old.queue, old.uid, old.submitter, old.state);
    INSERT INTO tallies VALUES (new.queue, new.uid, new.submitter, new.state, 1, 1)
        ON CONFLICT (queue, uid, submitter, state) DO UPDATE SET now = now + 1, ever = ever + 1;
END;

CREATE TRIGGER tally_batch AFTER UPDATE OF ended_at ON tasks WHEN new.batch IS NOT NULL BEGIN
    UPDATE batches SET
        ended = ended + (new.ended_at IS NOT NULL) - (old.ended_at IS NOT NULL),
        succeeded = succeeded + (new.state = 'succeeded')
        WHERE id = new.batch;
END;

CREATE TRIGGER forget AFTER DELETE ON tasks BEGIN
    UPDATE tallies SET now = now - 1 WHERE old.kind != 'batch'
        AND (queue, uid, submitter, state) = (old.queue, old.uid, old.submitter, old.state);
    DELETE FROM bodies WHERE task = old.id;
    DELETE FROM inputs WHERE task = old.id;
    DELETE FROM batches WHERE id = old.id;
    DELETE FROM attempts WHERE task = old.id;
    DELETE FROM dependencies WHERE task = old.id;
    DELETE FROM dependencies WHERE needs = old.id AND old.state = 'succeeded';
END;
