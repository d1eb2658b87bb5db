"""The page's generated sections, as Markdown."""

from collections.abc import Callable, Iterable
from statistics import mean, median

from study.runs import MIB, PAGES, Json, Run, Series, conditions

UNMEASURED = "–"
BOUND_SIGNS = {"upper": "≤ ", "lower": "≥ "}


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def spread(values: list[float], style: str) -> str:
    """The median, and the range where it shows."""
    low, middle, high = (format(pick(values), style) for pick in (min, median, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def figure(value: float | None, style: str, unit: float = 1) -> str:
    return UNMEASURED if value is None else format(value / unit, style)


def commands(all_series: list[Series]) -> str:
    rows = (
        [series.task_label, series.label, f"{series.cold.model_bytes / MIB:,.0f}"]
        + [f"`{series.command}`"]
        for series in all_series
    )
    return table(["Task", "Engine", "Model MiB", "Command"], rows)


def machine(all_series: list[Series]) -> str:
    runs = [run for series in all_series for cell in series.runs.values() for run in cell]
    system = runs[0].report["system"]
    busy = spread([run.others_cpu_share for run in runs], ".0%")
    return (
        f"{len(runs)} runs on Linux {system['kernel']}, {system['arch']}, with the"
        f" `{runs[0].report['backend']}` back end. {sum(run.killed for run in runs)} were killed"
        f" for memory, and\n{sum(run.report['lost_events'] > 0 for run in runs)} lost events."
        f" Other processes took {busy} of the processor time during a run."
    )


def bounded(phase: Json, measure: str) -> str:
    sign = BOUND_SIGNS.get((phase.get(f"{measure}_method") or {}).get("bound", ""), "")
    return sign + figure(phase[f"{measure}_bytes"], ",.0f", MIB)


def phase_cells(phase: Json) -> list[str]:
    return [
        f"`{phase['name']}`",
        bounded(phase, "working_set"),
        figure(phase["loaded_bytes"], ",.0f", MIB),
        figure(phase["sequential_share"], ".0%"),
        phase["pattern"] or UNMEASURED,
        figure(phase["major_faults"], ",.0f"),
    ]


def phases(all_series: Iterable[Series], keep: Callable[[Json], bool]) -> str:
    headings = ["Task", "Engine", "Phase", "Working set MiB", "Loaded MiB", "In forward runs"]
    rows = (
        [series.task_label, series.label, *phase_cells(phase)]
        for series in all_series
        for phase in filter(keep, series.cold.phases)
    )
    return table([*headings, "Pattern", "Major faults"], rows)


def loader_phases(all_series: list[Series]) -> str:
    mapped = (series for series in all_series if series.is_loader_mapping)
    return phases(mapped, lambda phase: phase["name"] != "load")


def engine_phases(all_series: list[Series]) -> str:
    engines = (series for series in all_series if series.engine != "loader")
    return phases(engines, lambda phase: phase["loaded_bytes"] or phase["working_set_bytes"])


def copies(all_series: list[Series]) -> str:
    rows = (
        [series.task_label, series.label, f"`{phase['name']}`"]
        + [figure(phase["copied_bytes"], ",.0f", MIB), bounded(phase, "copied_working_set")]
        for series in all_series
        if series.engine != "loader"
        for phase in series.cold.phases
        if phase["role"] == "working" and phase["copied_working_set_bytes"]
    )
    return table(["Task", "Engine", "Phase", "Copied MiB", "Of that, used"], rows)


def warm_scans(all_series: list[Series]) -> str:
    rows = (
        [series.task_label, series.engine, f"`{phase['name']}`", phase["use_pattern"]]
        + [figure(phase["use_scans"]["runs"], ",.0f"), phase["use_scans"]["direction"]]
        for series in all_series
        for run in series.survivors(PAGES)
        for phase in run.phases
        if phase["role"] == "working" and "use_scans" in phase
    )
    return table(["Task", "Engine", "Phase", "Use pattern", "Runs", "Direction"], rows)


def by_condition(all_series: list[Series], measure: Callable[[Run], float], style: str) -> str:
    def cell(series: Series, condition: str) -> str:
        made, survivors = series.runs.get(condition, []), series.survivors(condition)
        if not survivors:
            return "killed" if made else "not run"
        deaths = len(made) - len(survivors)
        text = spread([measure(run) for run in survivors], style)
        return f"{text}; {deaths} killed" if deaths else text

    columns = conditions(all_series)
    rows = (
        [series.task_label, series.label, *(cell(series, condition) for condition in columns)]
        for series in all_series
    )
    return table(["Task", "Engine", *columns], rows)


def step_cells(runs: list[Run]) -> list[str]:
    def per_step(key: str, unit: float) -> str:
        means = [mean(step[key] for step in run.later_steps) / unit for run in runs]
        return spread(means, ",.0f")

    latencies = [row["major_latency_ns"] for run in runs for row in run.repeated_phase]
    tails = [latency["p99"] / 1e6 for latency in latencies if latency]
    return [
        per_step("reloaded_bytes", MIB),
        per_step("major_faults", 1),
        f"{median(tails):.1f}" if tails else UNMEASURED,
        per_step("stall_ns", 1e6),
        per_step("duration_ns", 1e6),
        "/".join(sorted({row["pattern"] for run in runs for row in run.repeated_phase})),
    ]


def steps(all_series: list[Series]) -> str:
    headings = ["Task", "Engine", "Memory", "Re-read MiB", "Major faults", "Major p99 ms"]
    rows = (
        [series.task_label, series.engine, condition, *step_cells(series.survivors(condition))]
        for series in all_series
        if series.is_loader_mapping
        or series.is_own_task
        or (series.task, series.interface) == ("text", "mmap")
        for condition in series.runs
        if condition.endswith("%") and series.survivors(condition)
    )
    return table([*headings, "Stall ms", "Step ms", "Pattern"], rows)


TABLES: dict[str, Callable[[list[Series]], str]] = {
    "commands": commands,
    "machine": machine,
    "loader phases": loader_phases,
    "engine phases": engine_phases,
    "warm scans": warm_scans,
    "copies": copies,
    "bytes": lambda all_series: by_condition(all_series, lambda run: run.loaded_ratio, ".1f"),
    "seconds": lambda all_series: by_condition(all_series, lambda run: run.seconds, ".1f"),
    "steps": steps,
}
