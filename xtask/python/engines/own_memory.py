"""Print this process's memory from /proc, for `cargo xtask field` to compare a report with."""

from pathlib import Path


def print_heap(phase: str) -> None:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    print(f"own {phase} memory/anonymous_bytes: {int(status['RssAnon'].split()[0]) * 1024}")


def print_mapped(phase: str, suffix: str) -> None:
    """For files that are mapped only as they are used, so that their use is what is resident."""
    resident, is_wanted = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        key, value = line.split()[:2]
        if not key.endswith(":"):
            is_wanted = line.endswith(suffix)
        elif key == "Rss:" and is_wanted:
            resident += int(value) * 1024
    if resident:
        print(f"own {phase} working_set_bytes: {resident}")
