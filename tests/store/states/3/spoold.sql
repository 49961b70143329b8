PRAGMA application_id = 1936747620;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE acknowledgements (
    task     INTEGER NOT NULL,
    session  TEXT NOT NULL,
    attempts INTEGER NOT NULL,  -- how many the task had then; a later one is reported again
    PRIMARY KEY (task, session)
) WITHOUT ROWID;
INSERT INTO "acknowledgements" VALUES(2,'0:1709@4026531836',1);
CREATE TABLE alarms (subject TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE alerts (
    id     INTEGER PRIMARY KEY,
    task   INTEGER NOT NULL,
    state  TEXT NOT NULL,
    reason TEXT NOT NULL
);
CREATE TABLE attempts (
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
INSERT INTO "attempts" VALUES(1,1,'738a7c4ad48e2d06feec305f','local','runner-be8398469829',1,1,1.79873890954760766029e+09,0,'succeeded',NULL,1.79873890955913424492e+09,3.33102000058715930209e-03,0,NULL,0.00146,12460032,NULL,NULL,NULL);
INSERT INTO "attempts" VALUES(2,1,'4b16003415e3bbf88dd752fd','local','runner-7e3d59c14314',2,1,1.79873890954760766029e+09,0,'failed','exit status 3',1.79873890956499385834e+09,5.50062999991496326402e-03,3,NULL,0.001647,12525568,NULL,NULL,NULL);
INSERT INTO "attempts" VALUES(3,1,'183ee748de940f76e31a8e04','local','runner-7e3d59c14314',1,1,1.79873890977936553955e+09,0,'running',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE batches (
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
INSERT INTO "batches" VALUES(5,2,0,2,0,0,0,NULL,NULL,0,NULL);
CREATE TABLE blockers (task INTEGER PRIMARY KEY, since REAL NOT NULL);
CREATE TABLE bodies (
    task   INTEGER PRIMARY KEY,
    spec   TEXT NOT NULL,  -- a `Spec` as JSON; that of a batch's task adds to the batch's
    source BLOB NOT NULL   -- as it was given, untidied
);
INSERT INTO "bodies" VALUES(1,'[{},"done.sh",null,null,null,null,false,null,null,null,false,null,true,false]',X'6563686F20636166C3A9');
INSERT INTO "bodies" VALUES(2,'[{},"failed.sh",null,null,null,null,false,null,null,null,false,null,true,false]',X'6563686F206F6F7073203E26323B20657869742033');
INSERT INTO "bodies" VALUES(3,'[{},"running.sh",null,null,null,null,false,null,null,null,false,null,true,false]',X'756E74696C205B202D65202453504F4F4C445F524F4F542F676F205D3B20646F20736C65657020302E313B20646F6E65');
INSERT INTO "bodies" VALUES(4,'[{"env":{"COLOUR":"green"},"after":["running.sh"]},"waiting.sh",null,null,null,null,false,null,null,null,false,null,true,false]',X'232073706F6F6C643A20656E763D434F4C4F55523D677265656E2061667465723D72756E6E696E672E73680A6563686F2024434F4C4F5552');
INSERT INTO "bodies" VALUES(5,'[{},"stages.tasks",null,null,{},null,false,null,null,null,false,null,true,false]',X'6563686F206F6E650A776169740A6563686F2074776F');
INSERT INTO "bodies" VALUES(6,'[{},null,null,null,null,null,false,null,null,null,false,null,true,false]',X'6563686F206F6E65');
INSERT INTO "bodies" VALUES(7,'[{},null,null,null,null,null,false,null,null,null,false,null,true,false]',X'6563686F2074776F');
CREATE TABLE claims (
    folder   TEXT NOT NULL,
    name     BLOB NOT NULL,
    stamp    TEXT,  -- the size and time that it had when it was read; none if it was rejected
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE TABLE clock (boot TEXT NOT NULL, booted_at REAL NOT NULL);
INSERT INTO "clock" VALUES('b625c784-06a9-4a28-8202-1465c8e7e842',1.79873334033127832413e+09);
CREATE TABLE data_files (
    token TEXT PRIMARY KEY,
    queue TEXT NOT NULL,
    name  BLOB NOT NULL,
    path  BLOB NOT NULL,
    stage TEXT NOT NULL,
    task  INTEGER UNIQUE,
    place BLOB UNIQUE,
    inode TEXT
);
CREATE TABLE dependencies (
    task  INTEGER NOT NULL,
    needs INTEGER NOT NULL CHECK (needs < task),  -- so there is no cycle
    PRIMARY KEY (task, needs)
) WITHOUT ROWID;
INSERT INTO "dependencies" VALUES(4,3);
CREATE TABLE durations (
    queue     TEXT NOT NULL,
    uid       INTEGER NOT NULL,
    submitter INTEGER NOT NULL,
    bound     REAL NOT NULL,
    attempts  INTEGER NOT NULL,
    seconds   REAL NOT NULL,
    PRIMARY KEY (queue, uid, submitter, bound)
) WITHOUT ROWID;
INSERT INTO "durations" VALUES('default',0,0,0.1,2,8.8316500005021225661e-03);
CREATE TABLE identity (id TEXT NOT NULL);
INSERT INTO "identity" VALUES('6e114f03d005');
CREATE TABLE inputs (task INTEGER PRIMARY KEY, stdin BLOB NOT NULL);
CREATE TABLE job_pauses (name TEXT PRIMARY KEY, until REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE jobs (
    name          TEXT PRIMARY KEY,
    expected_from REAL NOT NULL,  -- `expect` counts from here: its last success, or its first day
    last_state    TEXT,
    success_at    REAL,
    duration      REAL            -- of the last run that ran
) WITHOUT ROWID;
CREATE TABLE last_boot (boot TEXT NOT NULL);
INSERT INTO "last_boot" VALUES('b625c784-06a9-4a28-8202-1465c8e7e842 0');
CREATE TABLE lock_lines (
    uid   INTEGER NOT NULL,
    name  TEXT NOT NULL,
    queue TEXT NOT NULL,
    rank  INTEGER NOT NULL,  -- the task's priority, negated
    task  INTEGER NOT NULL,
    PRIMARY KEY (uid, name, queue, rank, task)
) WITHOUT ROWID;
CREATE TABLE outbox (
    id         INTEGER PRIMARY KEY,
    sender     INTEGER NOT NULL,  -- whom sendmail runs as
    address    TEXT NOT NULL,
    written_at REAL NOT NULL,
    subject    TEXT NOT NULL,
    body       TEXT NOT NULL,     -- empty if a digest would give only its subject
    held_for   INTEGER,           -- a task whose caller may yet get the result, and need no mail
    hook       INTEGER            -- the hook that is sending it
);
CREATE TABLE output_total (size INTEGER NOT NULL);
INSERT INTO "output_total" VALUES(16384);
CREATE TABLE outputs (
    task     INTEGER NOT NULL,
    attempt  INTEGER NOT NULL,
    failed   INTEGER NOT NULL,
    ended_at REAL NOT NULL,
    size     INTEGER,  -- bytes on disk; NULL until it is measured, and 0 once it is removed
    removed_by TEXT,   -- "max_output_total" or "prune"
    PRIMARY KEY (task, attempt)
) WITHOUT ROWID;
INSERT INTO "outputs" VALUES(1,1,0,1.79873890955913424492e+09,8192,NULL);
INSERT INTO "outputs" VALUES(2,1,1,1.79873890956499385834e+09,8192,NULL);
CREATE TABLE overrides (
    queue        TEXT PRIMARY KEY,
    paused_until REAL NOT NULL,  -- 0 if it is not paused, and infinity if until `resume`
    slots        INTEGER,
    configured   INTEGER
) WITHOUT ROWID;
INSERT INTO "overrides" VALUES('default',1e999,5,2);
CREATE TABLE schedules (
    name          TEXT PRIMARY KEY,
    fields        TEXT NOT NULL,  -- cron's five; a line for each expression
    served        REAL NOT NULL,  -- each due time up to here, before jitter, has had its run
    zone          TEXT,           -- NULL for the host's
    owes_boot_run INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE starts (
    queue  TEXT NOT NULL,
    number INTEGER NOT NULL,
    at     REAL NOT NULL,
    PRIMARY KEY (queue, number)
) WITHOUT ROWID;
CREATE TABLE streaks (
    name      TEXT NOT NULL,
    uid       INTEGER NOT NULL,
    address   TEXT NOT NULL,
    failures  INTEGER NOT NULL,
    mailed_at REAL NOT NULL,  -- when the last run that was mailed was accepted
    PRIMARY KEY (name, uid, address)
) WITHOUT ROWID;
CREATE TABLE submission_keys (
    number    INTEGER PRIMARY KEY,
    submitter INTEGER NOT NULL,
    key       TEXT NOT NULL,
    task      INTEGER NOT NULL
);
CREATE TABLE tallies (
    queue     TEXT NOT NULL,
    uid       INTEGER NOT NULL,
    submitter INTEGER NOT NULL,
    state     TEXT NOT NULL,
    now       INTEGER NOT NULL CHECK (now >= 0),
    ever      INTEGER NOT NULL,
    PRIMARY KEY (queue, uid, submitter, state)
) WITHOUT ROWID;
INSERT INTO "tallies" VALUES('default',0,0,'failed',1,1);
INSERT INTO "tallies" VALUES('default',0,0,'queued',3,6);
INSERT INTO "tallies" VALUES('default',0,0,'running',1,3);
INSERT INTO "tallies" VALUES('default',0,0,'succeeded',1,1);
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
INSERT INTO "tasks" VALUES(1,'script','done.sh','default',0,0,1.79873890950824284554e+09,'succeeded',NULL,NULL,NULL,0,1,NULL,NULL,NULL,NULL,1,0,1.79873890954760766029e+09,1.79873890955913424492e+09,0,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(2,'script','failed.sh','default',0,0,1.79873890950842165947e+09,'failed','exit status 3',NULL,NULL,0,1,NULL,NULL,NULL,NULL,1,0,1.79873890954760766029e+09,1.79873890956499385834e+09,3,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(3,'script','running.sh','default',0,0,1.7987389097783973217e+09,'running',NULL,NULL,NULL,0,1,NULL,NULL,NULL,NULL,1,0,1.79873890977936553955e+09,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(4,'script','waiting.sh','default',0,0,1.79873891015467214584e+09,'queued',NULL,NULL,NULL,0,1,'after',NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(5,'batch','stages.tasks','default',0,0,1.79873891015511322021e+09,'queued',NULL,NULL,NULL,0,1,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(6,'line','stages.tasks:1','default',0,0,1.79873891015511322021e+09,'queued',NULL,5,1,0,1,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(7,'line','stages.tasks:3','default',0,0,1.79873891015511322021e+09,'queued',NULL,5,2,0,1,'stage',NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE INDEX ready ON tasks (queue, weight > 0, submitter, priority DESC, id)
    WHERE state = 'queued' AND hold IS NULL AND kind != 'batch';
CREATE INDEX timed ON tasks (not_before) WHERE hold = 'delay' OR hold = 'at';
CREATE INDEX staged ON tasks (batch, stage) WHERE hold = 'stage';
CREATE INDEX refused ON tasks (uid) WHERE hold = 'account';
CREATE INDEX unfinished ON tasks (batch, stage, queue) WHERE ended_at IS NULL;
CREATE INDEX unsuccessful ON tasks (batch, stage) WHERE batch IS NOT NULL AND reason IS NOT NULL;
CREATE UNIQUE INDEX keyed ON tasks (queue, uid, unique_key)
    WHERE unique_key IS NOT NULL AND ended_at IS NULL;
CREATE INDEX named ON tasks (name);
CREATE INDEX ended ON tasks (queue, ended_at) WHERE ended_at IS NOT NULL AND batch IS NULL;
CREATE INDEX failures ON tasks (ended_at)
    WHERE reason IS NOT NULL AND state != 'cancelled' AND state != 'skipped';
CREATE INDEX open ON batches (id) WHERE NOT concluded;
CREATE INDEX dependents ON dependencies (needs);
CREATE INDEX attempts_by_end ON attempts (ended_at);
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
CREATE INDEX alerts_by_task ON alerts (task);
CREATE INDEX outbox_by_recipient ON outbox (sender, address, hook) WHERE held_for IS NULL;
CREATE INDEX outbox_held ON outbox (held_for) WHERE held_for IS NOT NULL;
CREATE INDEX data_files_due ON data_files (queue, stage, token)
    WHERE stage != 'claimed' AND stage != 'left';
CREATE TRIGGER forget_data_file AFTER DELETE ON tasks WHEN old.kind = 'data' BEGIN
    DELETE FROM data_files WHERE task = old.id AND stage = 'left';
END;
CREATE INDEX evictable ON outputs (failed, ended_at) WHERE size > 0;
CREATE INDEX unmeasured ON outputs (task) WHERE size IS NULL;
CREATE TRIGGER output_insert AFTER INSERT ON outputs WHEN new.size BEGIN
    UPDATE output_total SET size = size + new.size;
END;
CREATE TRIGGER output_update AFTER UPDATE OF size ON outputs BEGIN
    UPDATE output_total SET size = size + coalesce(new.size, 0) - coalesce(old.size, 0);
END;
CREATE TRIGGER output_delete AFTER DELETE ON outputs WHEN old.size BEGIN
    UPDATE output_total SET size = size - old.size;
END;
CREATE TRIGGER forget_output AFTER DELETE ON tasks BEGIN
    DELETE FROM outputs WHERE task = old.id;
END;
CREATE INDEX setbacks ON tasks (ended_at) WHERE reason IS NOT NULL AND batch IS NULL;
CREATE TRIGGER forget_acknowledgements AFTER DELETE ON tasks BEGIN
    DELETE FROM acknowledgements WHERE task = old.id;
END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tasks',7);
COMMIT;
