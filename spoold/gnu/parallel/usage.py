"""The text of `spoold parallel --help`."""

from spoold.gnu import flags

HELP = f"""\
Usage: spoold parallel [OPTION]... [COMMAND]... [::: ARGUMENT... | :::: FILE...]...

Run COMMAND in a shell once for each argument, as GNU parallel does. The arguments are the lines
of stdin unless a source is given. With no COMMAND, each argument is a command.

Sources:
  ::: ARGUMENT...           these arguments; several sources give every combination
  :::: FILE...              the lines of each file; - is stdin
  :::+ and ::::+            the same, but in step with the source before

Replacement strings:
  {{}}                        the argument; appended if COMMAND has no replacement string
  {{.}} {{/}} {{//}} {{/.}}         no extension; base name; directory; base name with no extension
  {{N}} {{N.}} {{N/}} ...         the same of the Nth source or column
  {{#}} {{%}}                   the job's number; its slot

Input:
  -0, --null                arguments end with a NUL
  -a, --arg-file FILE       the same as :::: FILE
  -d, --delimiter TEXT      arguments end with TEXT
  -E END, -eEND             a source ends at the argument END
  -r, --no-run-if-empty     skip blank arguments
  --colsep REGEX            cut each argument into columns
  --header :                the first line of each source names its columns, for {{name}}
  --skip-first-line         leave out the first line of the first source
  --trim n|l|r|lr           cut white space from neither, the left, the right or both ends
  --link, --xapply          take all sources in step; the shorter ones start again
  --shuf                    run the jobs in random order; all input is read first
  --arg-sep TEXT, --arg-file-sep TEXT
                            use TEXT in place of ::: or ::::

Commands:
  -I TEXT, -iTEXT           use TEXT in place of {{}}
  -n, --max-args N          N arguments a job
  -N N                      the same, and repeat the text that touches {{}} for each
  -L N, -lN                 like -N, and a blank at the end of a line continues it
  --xargs                   as many arguments a job as fit
  -m                        the same, and spread the last of them over all slots
  -X                        like -m, and repeat the text that touches {{}} for each
  -s, --max-chars N         add no argument to a command that it would take to N bytes
  -q, --quote               quote COMMAND's words, so that the shell does not read them

Blocks:
  --pipe                    cut stdin into blocks of records, and give each to a job as its stdin
  --block SIZE              about SIZE a block (default: 1M); k is 1000 and K is 1024
  -N N                      N records a block
  -L N                      a record is N lines
  --recend TEXT, --recstart TEXT
                            a record ends, or starts, with TEXT (default: it ends with \\n)
  --remove-rec-sep, --rrs   take those texts out of the blocks
  --header :|N|REGEX        repeat the first line, N lines or match at the start of every block

Running:
  -j, --jobs N              N at once, or N%, +N or -N of the CPUs, or 0 for as many as can be
                            (default: the CPUs, or the queue's slots)
  --load N                  start no job while N threads run or wait for a disk; N is as for -j
  --memfree SIZE            start no job while less memory is available
  --delay DURATION          wait this long between starts
  --timeout DURATION        end a job that runs longer
  --retries N               try a job up to N times in all
  --halt WHEN,EVENT=N[%]    stop "now" or "soon" after N jobs "fail", "success" or are "done"
  --resume                  skip the jobs that --joblog or --results shows to have ended
  --resume-failed           skip only those that --joblog shows to have succeeded
  --workdir, --wd DIR       run each job in DIR, which is made if need be
  --tmpdir DIR              set TMPDIR, for the jobs and for output that must wait
  --nice N                  run at this niceness
  --process-slot-var NAME   set NAME to each job's slot, counted from 0
  --dry-run                 print the commands; run nothing, and write no file
  --semaphore               be "spoold sem"

Output:
  -k, --keep-order          print output in the order of the input; --no-keep-order cancels it
  --group                   print each job's output when it ends (the default)
  -u, --ungroup             let output through as it is written
  --line-buffer             let output through a line at a time
  --tag                     begin each line of output with the job's arguments
  --tagstring TEXT          or with TEXT
  --results PATH            save each job's output in files under PATH, and print none
  --joblog [+]FILE          log each job to FILE; + adds to it
  -t, --verbose             show each command on stderr as it starts
  -v                        print each command before its output; --silent cancels it
  --progress                show on stderr how many jobs have ended
  --bar, --eta              and how many are left; all input is read first

--workdir, --tagstring and --results may hold replacement strings. More flags are taken from
/etc/parallel/config, ~/.parallel/config and $PARALLEL.

Other options:
  -J, --profile NAME        read ~/.parallel/NAME in place of the config files
  --plain                   read no config file, and ignore $PARALLEL
  --will-cite, --env NAME   accepted, and do nothing
{flags.SHARED_HELP}
Exit status:
  0      every job succeeded
  1-100  that many failed; under --halt, the job's own status or the percentage
  101    more than 100 failed
  255    any other error, apart from 69 (no daemon) and 77 (not allowed)

Example:
  spoold parallel -j8 gzip {{}} ::: *.log
"""
