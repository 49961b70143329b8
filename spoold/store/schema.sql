-- The newest format. A change here needs a step in migrations.py, and a stored state in tests.
-- Times are seconds since the epoch. The columns of `tasks` and `attempts` are the fields of
-- `Task` and `Attempt` in the model, in the same order.

-- One row. Its id marks this state's claims in a spool directory that daemons share.
CREATE TABLE identity (id TEXT NOT NULL);
INSERT INTO identity VALUES (lower(hex(randomblob(6))));

-- Tasks and batches. An id is never used twice, and a batch's tasks have the ids that follow it.
CREATE TABLE tasks (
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
    weight       INTEGER NOT NULL CHECK (weight > 0),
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
    CHECK ((batch IS NULL) = (stage IS NULL)),
    CHECK ((ended_at IS NULL) = (state = 'queued' OR state = 'running')),
    CHECK ((reason IS NULL) = (ended_at IS NULL OR state = 'succeeded')),
    CHECK (hold IS NULL OR state = 'queued')
);

-- Each question that the scheduler asks has an index that holds only the rows in question.
CREATE INDEX ready ON tasks (queue, priority DESC, id)
    WHERE state = 'queued' AND hold IS NULL AND kind != 'batch';
CREATE INDEX timed ON tasks (not_before) WHERE hold = 'delay' OR hold = 'at';
CREATE INDEX staged ON tasks (batch, stage) WHERE hold = 'stage';
CREATE INDEX unfinished ON tasks (batch, stage, queue) WHERE ended_at IS NULL;
CREATE INDEX unsuccessful ON tasks (batch, stage) WHERE batch IS NOT NULL AND reason IS NOT NULL;
CREATE UNIQUE INDEX keyed ON tasks (queue, uid, unique_key)
    WHERE unique_key IS NOT NULL AND ended_at IS NULL;
CREATE INDEX named ON tasks (name);
CREATE INDEX ended ON tasks (queue, ended_at) WHERE ended_at IS NOT NULL AND batch IS NULL;
CREATE INDEX failures ON tasks (ended_at)
    WHERE reason IS NOT NULL AND state != 'cancelled' AND state != 'skipped';

-- Apart from `tasks`, whose rows are rewritten at each change of state.
CREATE TABLE bodies (
    task   INTEGER PRIMARY KEY,
    spec   TEXT NOT NULL,  -- a `Spec` as JSON; that of a batch's task adds to the batch's
    source BLOB NOT NULL   -- as it was given, untidied
);

-- A batch is accepted with its source alone. Its tasks are written, released, ended and queued
-- again a piece at a time, and this row says how far that has come.
CREATE TABLE batches (
    id         INTEGER PRIMARY KEY,
    total      INTEGER NOT NULL CHECK (total > 0),
    keep_going INTEGER NOT NULL,
    loaded     INTEGER NOT NULL CHECK (loaded <= total),
    ended      INTEGER NOT NULL CHECK (ended <= total),
    succeeded  INTEGER NOT NULL CHECK (succeeded <= ended),
    reopening  INTEGER NOT NULL,
    fate       TEXT,  -- the state that all its queued tasks are being given
    why        TEXT,
    concluded  INTEGER NOT NULL
);
CREATE INDEX open ON batches (id) WHERE NOT concluded;

CREATE TABLE dependencies (
    task  INTEGER NOT NULL,
    needs INTEGER NOT NULL CHECK (needs < task),  -- so there is no cycle
    PRIMARY KEY (task, needs)
) WITHOUT ROWID;
CREATE INDEX dependents ON dependencies (needs);

CREATE TABLE attempts (
    task        INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    token       TEXT NOT NULL,
    backend     TEXT NOT NULL,
    seat        TEXT NOT NULL,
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
    PRIMARY KEY (task, number),
    CHECK ((ended_at IS NULL) = (state = 'running'))
) WITHOUT ROWID;
CREATE INDEX attempts_by_end ON attempts (ended_at);

-- Dropped files that are accepted, and may still lie in their claim folder.
CREATE TABLE claims (
    folder   TEXT NOT NULL,
    name     BLOB NOT NULL,
    stamp    TEXT,  -- the size and time that it had when it was read; none if it was rejected
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;

-- Failures whose `on_failure` has not ended. One with a token has been started.
CREATE TABLE alerts (
    id     INTEGER PRIMARY KEY,
    task   INTEGER NOT NULL,
    state  TEXT NOT NULL,
    reason TEXT NOT NULL,
    token  TEXT,
    seat   TEXT
);
CREATE INDEX alerts_by_task ON alerts (task);

-- What `pause` and `slots` have set. `slots` holds while the config still says `configured`.
CREATE TABLE overrides (
    queue      TEXT PRIMARY KEY,
    paused     INTEGER NOT NULL,
    slots      INTEGER,
    configured INTEGER
) WITHOUT ROWID;

-- How many tasks are in each state `now`, and how many `ever` came to it.
CREATE TABLE tallies (
    queue     TEXT NOT NULL,
    uid       INTEGER NOT NULL,
    submitter INTEGER NOT NULL,
    state     TEXT NOT NULL,
    now       INTEGER NOT NULL CHECK (now >= 0),
    ever      INTEGER NOT NULL,
    PRIMARY KEY (queue, uid, submitter, state)
) WITHOUT ROWID;

-- All attempts ever, counted by the least bound that their duration stayed within.
CREATE TABLE durations (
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
        ON CONFLICT DO UPDATE SET now = now + 1, ever = ever + 1;
END;

CREATE TRIGGER tally_update AFTER UPDATE OF state ON tasks WHEN new.kind != 'batch' BEGIN
    UPDATE tallies SET now = now - 1
        WHERE (queue, uid, submitter, state) = (old.queue, old.uid, old.submitter, old.state);
    INSERT INTO tallies VALUES (new.queue, new.uid, new.submitter, new.state, 1, 1)
        ON CONFLICT DO UPDATE SET now = now + 1, ever = ever + 1;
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
    DELETE FROM batches WHERE id = old.id;
    DELETE FROM attempts WHERE task = old.id;
    DELETE FROM alerts WHERE task = old.id;
    DELETE FROM dependencies WHERE task = old.id;
    DELETE FROM dependencies WHERE needs = old.id;
END;
