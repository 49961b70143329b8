-- Two tables have other names than in format 2. Format 1 has neither, so it gets empty ones.
CREATE TABLE IF NOT EXISTS letters (id, sender, address, written, subject, report, unless, hook);
INSERT INTO outbox (id, sender, address, written_at, subject, body, held_for, hook)
    SELECT id, sender, address, written, subject, report, unless, hook FROM letters;
DROP TABLE letters;

CREATE TABLE IF NOT EXISTS told (task, shell, attempts);
INSERT INTO acknowledgements (task, session, attempts) SELECT task, shell, attempts FROM told;
DROP TABLE told;
