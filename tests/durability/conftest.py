from contextlib import ExitStack

import pytest

from tests.rigs.disk import Disk


@pytest.fixture
def make_disk():
    with ExitStack() as stack:
        yield lambda **traits: stack.enter_context(Disk(**traits))
