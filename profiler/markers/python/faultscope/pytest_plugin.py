"""The `faultscope_trace` fixture, which pytest finds once the package is installed."""

from collections.abc import Sequence
from typing import Protocol

import pytest

from faultscope.testing import Run, Word, trace


class Tracer(Protocol):
    def __call__(self, command: Sequence[Word], *options: Word) -> Run: ...


@pytest.fixture
def faultscope_trace(tmp_path_factory: pytest.TempPathFactory) -> Tracer:
    """Traces a command with the given options of `faultscope trace`, and gives its `Run`."""
    return lambda command, *options: trace(command, tmp_path_factory.mktemp("faultscope"), *options)
