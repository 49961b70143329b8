-- Before format 3, only an attempt's note said why output was missing. "; " parts its remarks.
UPDATE attempts SET output_lost = (
    SELECT substr(rest, 1, instr(rest || '; ', '; ') - 1)
    FROM (SELECT substr(note, instr(note, ' kept: ') + length(' kept: ')) AS rest))
    WHERE '; ' || note GLOB '*; some of its output could not be kept: *';

UPDATE attempts SET output_shortened = (
    SELECT substr(rest, 1, instr(rest || '; ', '; ') - 1)
    FROM (SELECT substr(note, instr(note, ' kept: ') + length(' kept: ')) AS rest))
    WHERE '; ' || note GLOB '*; only the head and the tail of its output are kept: *';
