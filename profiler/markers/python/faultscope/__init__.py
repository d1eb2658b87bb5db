"""Phase markers for the faultscope paging profiler. Untraced, they do nothing."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

__all__ = ["phase", "step", "steps"]

_Item = TypeVar("_Item")
# A profiler answers within milliseconds. One that is stopped must not hold the program for ever.
_PATIENCE_SECONDS = 5
_present_phase = ContextVar("faultscope_phase", default="idle")


@contextlib.contextmanager
def phase(name: str, tokens: int | None = None) -> Iterator[None]:
    """Mark a block, or a function, as a phase. After it comes the enclosing phase, or `idle`."""
    outer, word = _present_phase.get(), "-".join(name.split())
    _present_phase.set(word)
    _send(f"phase {word}", tokens)
    try:
        yield
    finally:
        _present_phase.set(outer)
        _send(f"phase {outer}", None)


def step(tokens: int | None = 1) -> None:
    """Mark the start of one pass inside a phase."""
    _send("step", tokens)


def steps(items: Iterable[_Item], tokens: int | None = 1) -> Iterator[_Item]:
    """Give the items, and mark a step before the loop's body has each."""
    for item in items:
        step(tokens)
        yield item


def _send(marker: str, tokens: int | None) -> None:
    """Each marker has a connection of its own, so threads, forks and a late attach need no care."""
    if sys.platform not in ("linux", "android"):
        return
    line = marker if tokens is None else f"{marker} tokens={tokens}"
    address = os.environ.get("FAULTSCOPE_SOCKET") or f"\0faultscope-{os.getpid()}"
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as profiler:
        profiler.settimeout(_PATIENCE_SECONDS)
        profiler.connect(address)
        profiler.sendall(f"{line}\n".encode(errors="replace"), socket.MSG_NOSIGNAL)
        profiler.recv(256)
