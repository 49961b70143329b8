"""The rule that every file is accounted for, tried with random writers and random faults.

What was written whole to a watched spool runs once, or somebody is told. writers.py makes the
writes, faults.py disturbs them, and audit.py compares them with what ran and what was reported.
"""
