"""A job runner for one Linux host. `Client` and the other names in `__all__` are its public API.

They are loaded on first use, because every runner imports this package. __init__.pyi has types.
"""

__version__ = "0.3.0"

__all__ = [
    "BadConfig",
    "Client",
    "NoAnswer",
    "NoDaemon",
    "NotAllowed",
    "NotFound",
    "OutputLost",
    "Refusal",
    "TaskHandle",
    "TimedOut",
    "WrongUsage",
    "WrongVersion",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    is_error = name not in ("Client", "TaskHandle")
    return getattr(import_module("spoold.errors" if is_error else "spoold.client"), name)
