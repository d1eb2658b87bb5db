"""The page's plots, as SVG."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from study.runs import MIB, Run, Series, conditions

# Text stays text, and ids are repeatable, so that the files are small and differ only by data.
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "study",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7"]


def working_sets(all_series: list[Series]) -> Figure:
    mapped = [series for series in all_series if series.is_loader_mapping or series.is_own_task]
    figure = Figure(figsize=(8, 7.5), layout="constrained")
    rows = [[row for row in series.cold.phases if row["name"] != "load"] for series in mapped]
    heights = [len(phases) for phases in rows]
    panels = figure.subplots(len(mapped), sharex=True, height_ratios=heights)
    for axes, series, phases in zip(panels, mapped, rows, strict=True):
        names = [row["name"] for row in phases]
        axes.barh(names, series.cold.model_bytes / MIB, color="#dddddd", label="model files")
        sizes = [row["working_set_bytes"] / MIB for row in phases]
        axes.barh(names, sizes, color=COLOURS[0], label="working set, at most")
        axes.invert_yaxis()
        axes.set_title(series.task_label, loc="left")
    panels[-1].set_xlabel("MiB")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="upper right", frameon=False)
    return figure


def bars(axes: Axes, group: list[Series], columns: list[str], of: Callable[[Run], float]) -> None:
    width = 0.8 / len(group)
    for index, (series, colour) in enumerate(zip(group, COLOURS, strict=False)):
        label: str | None = series.label
        for column, condition in enumerate(columns):
            place = column - 0.4 + (index + 0.5) * width
            if values := [of(run) for run in series.survivors(condition)]:
                axes.bar(place, median(values), width, color=colour, label=label)
                axes.vlines(place, min(values), max(values), color="black", linewidth=0.8)
                label = None
            elif condition in series.runs:
                axes.plot(place, 0, "x", color=colour, clip_on=False, zorder=3)
    axes.set_xticks(range(len(columns)), columns)
    axes.margins(y=0.35)
    axes.set_ylim(bottom=0)
    axes.set_title(group[0].task_label, loc="left")
    axes.legend(frameon=False, loc="upper left", fontsize=8)


def by_condition(all_series: list[Series], of: Callable[[Run], float], label: str) -> Figure:
    figure = Figure(figsize=(9, 9), layout="constrained")
    tasks = dict.fromkeys(series.task for series in all_series)
    for axes, task in zip(figure.subplots(3, 2).flat, tasks, strict=False):
        group = [series for series in all_series if series.task == task]
        bars(axes, group, conditions(all_series), of)
    figure.supylabel(label, fontsize=9)
    figure.supxlabel("memory limit, as a share of the model files; × killed for memory", fontsize=9)
    return figure


def draw_all(all_series: list[Series], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with matplotlib.rc_context(STYLE):
        loaded = "bytes loaded, as a multiple of the model files"
        figures = {
            "working-sets": working_sets(all_series),
            "loaded": by_condition(all_series, lambda run: run.loaded_ratio, loaded),
        }
        for name, figure in figures.items():
            figure.savefig(folder / f"{name}.svg", metadata={"Date": None, "Creator": None})
