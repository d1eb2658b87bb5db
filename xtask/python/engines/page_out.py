"""Evict a file from the caller's other children, as memory pressure would: page_out.py FILE."""

import ctypes
import os
import sys
from pathlib import Path

PROCESS_MADVISE = 440
MADV_PAGEOUT = 21


def page_out(pid: int, path: str) -> None:
    for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
        if line.endswith(path):
            start, end = (int(digits, 16) for digits in line.split()[0].split("-"))
            addresses = (ctypes.c_size_t * 2)(start, end - start)
            call = ctypes.CDLL(None).syscall
            if call(PROCESS_MADVISE, os.pidfd_open(pid), addresses, 1, MADV_PAGEOUT, 0) < 0:
                sys.exit("process_madvise failed")


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(word) for listed in lists for word in listed.read_text().split()]
    return children + [further for child in children for further in descendants(child)]


if __name__ == "__main__":
    for relative in descendants(os.getppid()):
        page_out(relative, sys.argv[1])
