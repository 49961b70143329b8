"""What a user is told instead of a traceback. Each kind carries its exit status."""


class Refusal(Exception):
    """Says what happened, to what, and what to do."""

    status = 1


class WrongUsage(Refusal):
    status = 2


class BadState(Refusal):
    """The state is damaged or too new, so starting again cannot help."""

    status = 65


class NoDaemon(Refusal):
    status = 69


class NotAllowed(Refusal):
    status = 77


class BadConfig(Refusal):
    status = 78


class TimedOut(Refusal):
    status = 124


def by_status(status: int) -> type[Refusal]:
    kinds = (WrongUsage, BadState, NoDaemon, NotAllowed, BadConfig, TimedOut)
    return next((kind for kind in kinds if kind.status == status), Refusal)
