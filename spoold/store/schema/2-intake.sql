-- Dropped files that are accepted, and may still lie in their claim folder.
CREATE TABLE IF NOT EXISTS claims (
    folder   TEXT NOT NULL,
    name     BLOB NOT NULL,
    stamp    TEXT,  -- the size and time that it had when it was read; none if it was rejected
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;

-- The files of hot folders, each from just before it is claimed. See `DataFile`.
CREATE TABLE IF NOT EXISTS data_files (
    token TEXT PRIMARY KEY,
    queue TEXT NOT NULL,
    name  BLOB NOT NULL,
    path  BLOB NOT NULL,
    stage TEXT NOT NULL,
    task  INTEGER UNIQUE,
    place BLOB UNIQUE,
    inode TEXT
);
CREATE INDEX IF NOT EXISTS data_files_due ON data_files (queue, stage, token)
    WHERE stage != 'claimed' AND stage != 'left';

-- A file that has yet to leave keeps its row, and so leaves all the same.
CREATE TRIGGER forget_data_file AFTER DELETE ON tasks WHEN old.kind = 'data' BEGIN
    DELETE FROM data_files WHERE task = old.id AND stage = 'left';
END;
