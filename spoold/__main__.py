"""`python -m spoold`, which is the same as the `spoold` command."""

from spoold.cli import main

main()
