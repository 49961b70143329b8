"""The errors that a user is shown instead of a traceback. Each kind carries its exit status."""


class Refusal(Exception):
    """The base of all spoold's errors. It says what happened, to what, and what to do."""

    status = 1


class NotFound(Refusal):
    """No task has that id or name. It may have been pruned."""


class OutputLost(Refusal):
    """Part of a task's output was not kept."""


class WrongUsage(Refusal):
    """An argument or an option is wrong."""

    status = 2


class BadState(Refusal):
    """The state is damaged or too new, so starting again cannot help."""

    status = 65


class NoDaemon(Refusal):
    """No daemon took the request, so nothing was changed."""

    status = 69


class NoAnswer(Refusal):
    """The daemon read the request and went away, so it may or may not have been carried out."""

    status = 75


class WrongVersion(Refusal):
    """The daemon is too old or too new to understand this spoold."""

    status = 76


class NotAllowed(Refusal):
    """The caller lacks the right."""

    status = 77


class BadConfig(Refusal):
    """The config has a mistake, or names something that cannot be used."""

    status = 78


class TimedOut(Refusal):
    """The caller's own time limit has passed. The tasks go on."""

    status = 124


# By name, which is how an error's kind crosses the socket.
KINDS = {"Refusal": Refusal} | {kind.__name__: kind for kind in Refusal.__subclasses__()}


def kind_of(error: Refusal) -> str:
    """Return the key in KINDS of the class that an error belongs to."""
    return next(each.__name__ for each in type(error).__mro__ if each in KINDS.values())
