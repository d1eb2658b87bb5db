"""Trace a command, and assert on what it did."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

__all__ = ["Run", "trace"]

Word = str | PathLike[str]


@dataclass(frozen=True)
class Run:
    """A traced command that succeeded."""

    trace_file: Path
    report: dict[str, Any]
    """What `faultscope report --format json` gives."""
    stdout: str

    def phase(self, name: str) -> dict[str, Any]:
        """A phase's figures, or with `total` those of the whole run."""
        rows: dict[str, dict[str, Any]] = {row["name"]: row for row in self.report["phases"]}
        rows["total"] = self.report["total"]
        if name not in rows:
            raise AssertionError(f"the run has no phase {name!r}, only {', '.join(rows)}")
        return rows[name]

    def assert_at_most(self, phase: str, **limits: float) -> None:
        """Each keyword is a key of the phase's JSON. A figure that was not measured fails."""
        row = self.phase(phase)
        if self.report["lost_events"] or not self.report["complete"]:
            raise AssertionError(f"{self.trace_file} lacks events, so its counts may be too low")
        for key, limit in limits.items():
            figure = row.get(key)
            if figure is None:
                reason = row["unmeasured"].get(key, "a phase has no such figure")
                raise AssertionError(f"{phase} has no {key}: {reason}")
            if figure > limit:
                raise AssertionError(f"{phase}'s {key} is {figure}, over the limit of {limit}")

    def assert_within_budget(self, budget: Word) -> None:
        """As `faultscope check --budget`."""
        _run_faultscope(["check", self.trace_file, "--budget", budget])


def trace(command: Sequence[Word], folder: Path, *options: Word) -> Run:
    """`options` are those of `faultscope trace`. The trace and its report are left in `folder`."""
    trace_file, report = folder / "faultscope.trace", folder / "report.json"
    stdout = _run_faultscope(
        ["trace", "-o", trace_file, "--json", report, *options, "--", *command]
    )
    return Run(trace_file, json.loads(report.read_bytes()), stdout)


def _run_faultscope(arguments: Sequence[Word]) -> str:
    program = shutil.which("faultscope")
    if program is None:
        raise FileNotFoundError(
            "the faultscope program is not on PATH; this package does not hold it"
        )
    ended = subprocess.run(
        [program, *arguments], capture_output=True, text=True, errors="replace", check=False
    )
    if ended.returncode != 0:
        status = f"faultscope {arguments[0]} ended with status {ended.returncode}"
        raise AssertionError(f"{status}:\n{ended.stdout}{ended.stderr}")
    return ended.stdout
