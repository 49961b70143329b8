PRAGMA application_id = 1936747620;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE alerts (
    id     INTEGER PRIMARY KEY,
    task   INTEGER NOT NULL,
    state  TEXT NOT NULL,
    reason TEXT NOT NULL,
    token  TEXT,
    seat   TEXT
);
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
INSERT INTO "attempts" VALUES(1,1,'8189372bbd2c2faf1808c99a','local','runner-1a858919d90c',1,1,1.79867810217486810684e+09,0,'succeeded',NULL,1.79867810218224430084e+09,3.13102000018261605874e-03,0,NULL,1.18499999999999985553e-03,9895936,NULL);
INSERT INTO "attempts" VALUES(2,1,'19f2b4ad8fc6d95cb50d46e6','local','runner-ebbf8ea2b264',2,1,1.79867810217486810684e+09,0,'failed','exit status 3',1.7986781021822309494e+09,1.82691999998496612534e-03,3,NULL,0.000967,9895936,NULL);
INSERT INTO "attempts" VALUES(3,1,'cd2800929372a40c2f06af49','local','runner-1a858919d90c',1,1,1.79867810239693188667e+09,0,'running',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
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
INSERT INTO "batches" VALUES(5,2,0,2,0,0,0,NULL,NULL,0);
CREATE TABLE bodies (
    task   INTEGER PRIMARY KEY,
    spec   TEXT NOT NULL,  -- a `Spec` as JSON; that of a batch's task adds to the batch's
    source BLOB NOT NULL   -- as it was given, untidied
);
INSERT INTO "bodies" VALUES(1,'[{}, "done.sh", null, null, null]',X'6563686F20636166C3A9');
INSERT INTO "bodies" VALUES(2,'[{}, "failed.sh", null, null, null]',X'6563686F206F6F7073203E26323B20657869742033');
INSERT INTO "bodies" VALUES(3,'[{}, "running.sh", null, null, null]',X'756E74696C205B202D65202453504F4F4C445F524F4F542F676F205D3B20646F20736C65657020302E313B20646F6E65');
INSERT INTO "bodies" VALUES(4,'[{"env": {"COLOUR": "green"}, "after": ["running.sh"]}, "waiting.sh", null, null, null]',X'232073706F6F6C643A20656E763D434F4C4F55523D677265656E2061667465723D72756E6E696E672E73680A6563686F2024434F4C4F5552');
INSERT INTO "bodies" VALUES(5,'[{}, "stages.tasks", null, null, {}]',X'6563686F206F6E650A776169740A6563686F2074776F');
INSERT INTO "bodies" VALUES(6,'[{}, null, null, null, null]',X'6563686F206F6E65');
INSERT INTO "bodies" VALUES(7,'[{}, null, null, null, null]',X'6563686F2074776F');
CREATE TABLE claims (
    folder   TEXT NOT NULL,
    name     BLOB NOT NULL,
    stamp    TEXT,  -- the size and time that it had when it was read; none if it was rejected
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;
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
INSERT INTO "durations" VALUES('default',0,0,0.1,2,4.95794000016758218408e-03);
CREATE TABLE identity (id TEXT NOT NULL);
INSERT INTO "identity" VALUES('a9f32ce8a4b9');
CREATE TABLE overrides (
    queue      TEXT PRIMARY KEY,
    paused     INTEGER NOT NULL,
    slots      INTEGER,
    configured INTEGER
) WITHOUT ROWID;
INSERT INTO "overrides" VALUES('default',1,5,2);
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
INSERT INTO "tasks" VALUES(1,'script','done.sh','default',0,0,1.79867810217373847961e+09,'succeeded',NULL,NULL,NULL,0,1,NULL,NULL,NULL,NULL,1,0,1.79867810217486810684e+09,1.79867810218224430084e+09,0,NULL);
INSERT INTO "tasks" VALUES(2,'script','failed.sh','default',0,0,1.79867810217383790016e+09,'failed','exit status 3',NULL,NULL,0,1,NULL,NULL,NULL,NULL,1,0,1.79867810217486810684e+09,1.7986781021822309494e+09,3,NULL);
INSERT INTO "tasks" VALUES(3,'script','running.sh','default',0,0,1.79867810239630794525e+09,'running',NULL,NULL,NULL,0,1,NULL,NULL,NULL,NULL,1,0,1.79867810239693188667e+09,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(4,'script','waiting.sh','default',0,0,1.79867810277108216286e+09,'queued',NULL,NULL,NULL,0,1,'after',NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(5,'batch','stages.tasks','default',0,0,1.79867810277144575119e+09,'queued',NULL,NULL,NULL,0,1,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(6,'line','stages.tasks:1','default',0,0,1.79867810277144575119e+09,'queued',NULL,5,1,0,1,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(7,'line','stages.tasks:3','default',0,0,1.79867810277144575119e+09,'queued',NULL,5,2,0,1,'stage',NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL);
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
CREATE INDEX open ON batches (id) WHERE NOT concluded;
CREATE INDEX dependents ON dependencies (needs);
CREATE INDEX attempts_by_end ON attempts (ended_at);
CREATE INDEX alerts_by_task ON alerts (task);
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
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('tasks',7);
COMMIT;
