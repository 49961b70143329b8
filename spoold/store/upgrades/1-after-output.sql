-- Format 1 did not record which attempts left output. The daemon measures these as it runs.
INSERT INTO outputs
    SELECT task, number, state != 'succeeded', ended_at, NULL, NULL FROM old_attempts
    WHERE ended_at IS NOT NULL;
