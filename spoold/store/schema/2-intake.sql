-- Dropped files that are accepted, and may still lie in their claim folder.
CREATE TABLE IF NOT EXISTS claims (
    folder   TEXT NOT NULL,
    name     BLOB NOT NULL,
    stamp    TEXT,  -- the size and time that it had when it was read; none if it was rejected
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;
