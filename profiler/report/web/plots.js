// The report's smaller charts.

import { chart } from "./chart.js";
import { box, note } from "./dom.js";
import { bytes, nanos, plain } from "./format.js";

/**
 * @typedef {import("./chart.js").Series} Series
 * @typedef {{ low: number, expected: number, high: number } | null} Range
 * @typedef {{ reloaded_bytes_per_token: Range, tokens_per_second: Range }} Cost
 * @typedef {Cost & { memory_bytes: number, runs: boolean, pinned: Cost }} Point
 * @typedef {{ unit: string, weights_in_use_bytes: number, points: Point[] }} Fit
 * @typedef {{ phase: string, bars: [steps: number, meanNs: number, stallNs: number | null][] }} Steps
 * @typedef {{ below_ns: number, major_faults: number, minor_faults: number }} Bucket
 */

/** A level holds until the moment of the next change.
 * @param {[number, number][]} levels @returns {[number, number][]} */
export const asStairs = (levels) =>
  levels.flatMap(([time, level], index) => [
    [time, levels[index - 1]?.[1] ?? level],
    [time, level],
  ]);

/** @param {string} id @param {[number, number | null][] | null} points @param {import("./chart.js").Axis} axis @param {string} [absence] */
export function overTime(id, points, axis, absence) {
  if (!points?.some(([, y]) => y !== null)) return note(box(id), `Not measured: ${absence}.`);
  const dots = points.map(([x, y]) => ({ x, y }));
  chart(
    box(id),
    [{ name: axis.title, color: "blue", kind: "line", dots }],
    { title: "time", format: nanos, fromZero: true },
    axis,
  );
}

/** @param {Steps | null} steps */
export function showSteps(steps) {
  if (!steps?.bars.length) return note(box("steps"), "The run has no steps.");
  const { phase, bars } = steps;
  const [each, knowsStall] = [bars[0][0], bars[0][2] !== null];
  const labelled = bars.map(([, time, stall], x) => ({
    x,
    time,
    stall,
    label: `step ${x * each + 1}: ${nanos(time)}, stall ${nanos(stall)}`,
  }));
  /** @type {Series[]} */
  const series = [
    {
      name: knowsStall ? "compute" : "time",
      color: "blue",
      kind: "bars",
      dots: labelled.map(({ x, time, stall, label }) => ({ x, y: time, low: stall ?? 0, label })),
    },
    {
      name: "stall",
      color: "red",
      kind: "bars",
      dots: labelled.map(({ x, stall, label }) => ({ x, y: stall, label })),
    },
  ];
  const title = each > 1 ? `${phase} step, as means of ${each}` : `${phase} step`;
  const axis = {
    title,
    format: (/** @type {number | null} */ x) => String(Number(x) * each + 1),
    ticks: [...bars.keys()],
  };
  chart(box("steps"), series.slice(0, knowsStall ? 2 : 1), axis, { title: "time", format: nanos });
}

/** @param {Bucket[] | null} buckets @param {string} [absence] */
export function showHistogram(buckets, absence) {
  if (!buckets?.length)
    return note(
      box("histogram"),
      buckets ? "There was no fault on a model." : `Not measured: ${absence}.`,
    );
  const labelled = buckets.map(({ below_ns, major_faults: major, minor_faults: minor }, x) => ({
    x,
    major,
    minor,
    label: `under ${nanos(below_ns)}: ${major} major, ${minor} minor`,
  }));
  /** @type {Series[]} */
  const series = [
    {
      name: "minor",
      color: "blue",
      kind: "bars",
      dots: labelled.map(({ x, major, minor, label }) => ({
        x,
        y: major + minor,
        low: major,
        label,
      })),
    },
    {
      name: "major",
      color: "red",
      kind: "bars",
      dots: labelled.map(({ x, major, label }) => ({ x, y: major, label })),
    },
  ];
  const format = (/** @type {number | null} */ x) => nanos(buckets[Number(x)].below_ns);
  chart(
    box("histogram"),
    series,
    { title: "latency below", format, ticks: [...buckets.keys()] },
    { title: "faults", format: plain },
  );
}

/** Why there is no curve to draw, if there is none.
 * @param {Fit} fit */
function whyNoCurve({ weights_in_use_bytes: mapped, points }) {
  const running = points.filter((point) => point.runs);
  if (mapped === 0)
    return "No curve: the engine computes from its heap and not from a mapping, so with less memory it swaps or is killed.";
  if (running.every((point) => !point.reloaded_bytes_per_token))
    return "No curve: the run has no steps or tokens to predict for.";
  if (running.every((point) => !point.reloaded_bytes_per_token?.expected))
    return "No curve: the heap sets the need, so with less memory the engine swaps or is killed before it re-reads weights.";
}

/** @param {Fit | null} fit */
export function showFit(fit) {
  if (!fit) return;
  const absence = whyNoCurve(fit);
  if (absence) return note(box("fit-bytes"), absence);
  /** @param {string} id @param {keyof Cost} key @param {import("./chart.js").Axis} axis */
  const curve = (id, key, axis) => {
    const dots = (/** @type {boolean} */ pinned) =>
      fit.points.flatMap((point) => {
        const range = (pinned ? point.pinned : point)[key];
        return range
          ? [{ x: point.memory_bytes, y: range.expected, low: range.low, high: range.high }]
          : [];
      });
    /** @type {Series[]} */
    const series = [
      { name: "the kernel's cache", color: "red", kind: "line", dots: dots(false) },
      { name: "pinned", color: "blue", kind: "line", dots: dots(true), dashed: true },
    ];
    // Without a calibration, speeds are known only where nothing is re-read. The notes say so.
    if (series[0].dots.length === fit.points.filter((point) => point.runs).length)
      chart(box(id), series, { title: "memory", format: bytes }, axis);
  };
  curve("fit-bytes", "reloaded_bytes_per_token", {
    title: `predicted re-reading a ${fit.unit}`,
    format: bytes,
  });
  curve("fit-speed", "tokens_per_second", {
    title: `predicted ${fit.unit}s a second`,
    format: plain,
  });
}
