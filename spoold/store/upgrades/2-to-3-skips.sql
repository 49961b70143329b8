-- Before format 3, only the wording of its reason said what a task was skipped for. A task's name
-- may hold any words, so each pattern is tied to an end of the text that no name reaches.
CREATE TEMP TABLE wordings (pattern TEXT, cause TEXT);
INSERT INTO wordings VALUES
    ('it was to run after *', 'after'),
    ('stage * did not succeed', 'stage'),
    ('its file is *', 'file'),
    ('*) has the same unique key', 'unique'),
    ('*) is still queued', 'overlap'),
    ('*) is still running', 'overlap');

UPDATE tasks SET skipped_for = (SELECT cause FROM wordings WHERE reason GLOB pattern)
    WHERE state = 'skipped';
UPDATE batches SET skipped_for = (SELECT cause FROM wordings WHERE why GLOB pattern)
    WHERE final_state = 'skipped';
DROP TABLE wordings;
