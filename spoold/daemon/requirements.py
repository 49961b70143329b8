"""What the daemon needs of its host. Without it, drops would be taken and then fail."""

from spoold.errors import BadConfig
from spoold.store import library
from spoold.system import kernel


def require() -> None:
    """Raise a Refusal that names all that the host lacks."""
    if missing := [*kernel.missing_features(), *library.missing_features()]:
        raise BadConfig(
            f"spoold cannot run tasks here. It needs {'; and '.join(missing)}. "
            "Bring the host up to date, or use another Python."
        )
