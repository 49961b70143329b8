-- Before format 3 a pause was 0 or 1, and had no end. SQLite reads 9e999 as infinity.
UPDATE overrides SET paused_until = 9e999 WHERE paused_until = 1;
