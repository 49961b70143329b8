"""What has happened since the dispatcher's last turn."""

from spoold.model.launch import Result


class Inbox:
    def __init__(self) -> None:
        self.results: dict[str, Result] = {}  # by token, until they are committed
        self.stirred = True

    def stir(self) -> None:
        """Something may be able to start."""
        self.stirred = True

    def report(self, token: str, result: Result) -> None:
        self.results.setdefault(token, result)
        self.stirred = True
