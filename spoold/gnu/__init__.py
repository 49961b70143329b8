"""Drop-ins for GNU xargs, parallel and sem, which run their jobs in the pool of `fanout`.

Only `cli/drop_ins.py` imports this package, so the rest of spoold can be read without it.
"""
