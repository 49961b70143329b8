-- The attempts that have ended and left output, for max_output_total.
CREATE TABLE IF NOT EXISTS outputs (
    task     INTEGER NOT NULL,
    attempt  INTEGER NOT NULL,
    failed   INTEGER NOT NULL,
    ended_at REAL NOT NULL,
    size     INTEGER,  -- bytes on disk; NULL until it is measured, and 0 once it is removed
    removed_by TEXT,   -- "max_output_total" or "prune"
    PRIMARY KEY (task, attempt)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS evictable ON outputs (failed, ended_at) WHERE size > 0;
CREATE INDEX IF NOT EXISTS unmeasured ON outputs (task) WHERE size IS NULL;

-- One row: the sum of those sizes.
CREATE TABLE IF NOT EXISTS output_total (size INTEGER NOT NULL);
INSERT INTO output_total SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM output_total);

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
