"""The stored runs, grouped as the tables and plots show them."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]
MIB = 2**20
# No trained text-to-image model was at hand, and every result must say so.
TASK_LABELS = {
    "image": "image (generated weights)",
    "large": "text, 1.7B",
    "experts": "text, experts",
}
# This condition slows the run to see each page's first touch, so it is compared with no other.
PAGES = "pages"
PHASES_WITHOUT_WORK = {"startup", "idle"}


@dataclass
class Run:
    report: Json
    others_cpu_share: float

    @property
    def killed(self) -> bool:
        return bool(self.report["killed_for_memory"])

    @property
    def model_bytes(self) -> int:
        return sum(file["size_bytes"] for file in self.report["files"])

    @property
    def seconds(self) -> float:
        return float(self.report["total"]["duration_ns"] / 1e9)

    @property
    def loaded_ratio(self) -> float:
        return float(self.report["total"]["loaded_bytes"] / self.model_bytes)

    @property
    def phases(self) -> list[Json]:
        return [row for row in self.report["phases"] if row["name"] not in PHASES_WITHOUT_WORK]

    @property
    def later_steps(self) -> list[Json]:
        """The repeated phase's steps but the first, which may be loading for the first time."""
        spans = [span for row in self.repeated_phase for span in row["spans"]]
        return [step for span in spans for step in span["steps"]][1:]

    @property
    def repeated_phase(self) -> list[Json]:
        """Empty if the run died before it."""
        return [row for row in self.phases if row["name"] in ("decode", "denoise")]


@dataclass
class Series:
    """One command under each condition."""

    task: str
    engine: str
    interface: str
    command: str
    runs: dict[str, list[Run]] = field(default_factory=dict)

    @property
    def task_label(self) -> str:
        return TASK_LABELS.get(self.task, self.task)

    @property
    def label(self) -> str:
        return f"{self.engine}, {self.interface}"

    @property
    def cold(self) -> Run:
        return self.runs["cold"][0]

    @property
    def is_loader_mapping(self) -> bool:
        return (self.engine, self.interface) == ("loader", "mmap")

    @property
    def is_own_task(self) -> bool:
        """Whether this is the mapped run of a model that only llama.cpp is given."""
        return self.task in ("large", "experts") and self.interface == "mmap"

    def survivors(self, condition: str) -> list[Run]:
        return [run for run in self.runs.get(condition, []) if not run.killed]


def load(folders: list[Path]) -> list[Series]:
    """Sorted by task, and otherwise in the order given."""
    by_command: dict[str, Series] = {}
    for folder in folders:
        note = json.loads((folder / "run.json").read_text())
        run = Run(json.loads((folder / "report.json").read_text()), note["others_cpu_share"])
        fresh = Series(note["task"], note["engine"], note["interface"], note["command"])
        series = by_command.setdefault(fresh.command, fresh)
        series.runs.setdefault(note["condition"], []).append(run)
    tasks = [series.task for series in by_command.values()]
    return sorted(by_command.values(), key=lambda series: tasks.index(series.task))


def conditions(all_series: list[Series]) -> list[str]:
    made = dict.fromkeys(condition for series in all_series for condition in series.runs)
    return [condition for condition in made if condition != PAGES]
