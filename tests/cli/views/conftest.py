from contextlib import ExitStack, closing

import pytest

from tests.cli.views.terminal import Terminal


@pytest.fixture
def terminal(daemon):
    """Starts `spoold ARGUMENTS`, or another program, on a terminal of its own."""
    with ExitStack() as stack:

        def start(*arguments, program=None, **options):
            command = [*(program or daemon.command), *arguments]
            return stack.enter_context(closing(Terminal(daemon, command, **options)))

        yield start
