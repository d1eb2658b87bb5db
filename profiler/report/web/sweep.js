// A sweep's page.

import { COLORS, chart } from "./chart.js";
import { box, find, make, note, pageData } from "./dom.js";
import { bytes, plain } from "./format.js";
import { sortableTable } from "./table.js";

/**
 * @typedef {import("./chart.js").Series} Series
 * @typedef {object} Row
 * @property {Record<string, string>} point
 * @property {string} status
 * @property {number} runs
 * @property {string[]} notes
 * @property {boolean} [on_front]
 * @property {Record<string, { median: number, min: number, max: number } | null>} figures
 * @property {Record<string, string>} unmeasured
 */

/** @typedef {Record<"axes" | "figures" | "captured", string[]>} Columns */
/** @typedef {Columns & { complete: boolean, rows: Row[] }} Sweep */
const sweep = /** @type {Sweep} */ (pageData());
const [SPEED, ENERGY] = ["output_tokens_per_second", "joules_per_output_token"];
const PLOTTED = [
  SPEED,
  "total_tokens_per_second",
  "time_to_first_token_seconds",
  "latency_seconds",
  "peak_memory_bytes",
  "reloaded_bytes",
  "mean_watts",
  ENERGY,
];

const valuesOf = (/** @type {string} */ axis) => [
  ...new Set(sweep.rows.map((row) => row.point[axis])),
];
const formatOf = (/** @type {string} */ figure) => (figure.endsWith("_bytes") ? bytes : plain);
const titleOf = (/** @type {string} */ figure) =>
  figure.replace(/_bytes$/, "").replaceAll("_", " ");
const isMeasured = (/** @type {string} */ figure) => sweep.rows.some((row) => row.figures[figure]);
const labelOf = (/** @type {Row} */ row, /** @type {string[]} */ axes) =>
  axes.map((axis) => `${axis}=${row.point[axis]}`).join(" ");

/** One line for each setting of the other axes.
 * @param {Row[]} rows @param {string} axis @param {string} figure */
function plotFigure(rows, axis, figure) {
  const others = sweep.axes.filter(
    (other) => other !== axis && new Set(rows.map((row) => row.point[other])).size > 1,
  );
  const [values, format] = [valuesOf(axis), formatOf(figure)];
  /** @type {Series[]} */
  const series = [...Map.groupBy(rows, (row) => labelOf(row, others))].map(([name, own], index) => {
    const dots = own.map((row) => {
      const spread = row.figures[figure];
      const label = `${labelOf(row, sweep.axes)}\n${spread ? `${format(spread.median)} (${format(spread.min)} to ${format(spread.max)})` : row.unmeasured[figure]}`;
      return {
        x: values.indexOf(row.point[axis]),
        y: spread?.median ?? null,
        low: spread?.min,
        high: spread?.max,
        label,
      };
    });
    return {
      name,
      color: COLORS[index % COLORS.length],
      kind: "joined",
      dashed: index >= COLORS.length,
      dots,
    };
  });
  const section = box("plots").appendChild(
    make("section", {}, [make("h2", {}, [titleOf(figure)])]),
  );
  const name = (/** @type {number | null} */ x) => values[Number(x)]?.split("/").at(-1) ?? "";
  return () =>
    chart(
      section,
      series,
      { title: axis, format: name, ticks: [...values.keys()] },
      { title: "median and range", format },
    );
}

function showPlots() {
  const choice = find("axis", HTMLSelectElement);
  const varied = sweep.axes.filter((axis) => valuesOf(axis).length > 1);
  choice.append(...varied.map((axis) => make("option", {}, [axis])));
  choice.selectedIndex = varied.length - 1;
  let lines = 1;
  const filters = varied.map((axis, index) => {
    const select = make(
      "select",
      {},
      ["every value", ...valuesOf(axis)].map((value) => make("option", {}, [value])),
    );
    box("filters").append(make("label", {}, [`${axis} `, select]));
    // More lines than colours could not be told apart.
    const more = index === choice.selectedIndex ? 1 : valuesOf(axis).length;
    if (lines * more > COLORS.length) select.selectedIndex = 1;
    else lines *= more;
    return select;
  });
  const draw = () => {
    box("plots").replaceChildren();
    const axis = varied[choice.selectedIndex];
    const isKept = (/** @type {Row} */ row) =>
      varied.every(
        (other, index) =>
          other === axis ||
          filters[index].selectedIndex === 0 ||
          row.point[other] === valuesOf(other)[filters[index].selectedIndex - 1],
      );
    // Every section is in the grid before any is drawn, so that each knows its width.
    const plots = [...PLOTTED, ...sweep.captured]
      .filter(isMeasured)
      .map((figure) => plotFigure(sweep.rows.filter(isKept), axis, figure));
    for (const plot of plots) plot();
  };
  choice.addEventListener("change", draw);
  box("filters").addEventListener("change", draw);
  if (varied.length > 0) draw();
}

function showFront() {
  const reason = sweep.rows.find((row) => row.runs > 0)?.unmeasured[ENERGY];
  if (!sweep.rows.some((row) => row.on_front))
    return note(box("front"), `Not measured: ${reason ?? "no point worked"}.`);
  const dots = (/** @type {boolean} */ onFront) =>
    sweep.rows
      .filter((row) => row.on_front === onFront)
      .map((row) => ({
        x: row.figures[SPEED]?.median ?? 0,
        y: row.figures[ENERGY]?.median ?? null,
        label: labelOf(row, sweep.axes),
      }))
      .sort((a, b) => a.x - b.x);
  /** @type {Series[]} */
  const series = [
    {
      name: "the front: nothing is both faster and cheaper",
      color: "red",
      kind: "joined",
      dots: dots(true),
    },
    { name: "the others", color: "grey", kind: "dots", dots: dots(false) },
  ];
  chart(
    box("front"),
    series,
    { title: titleOf(SPEED), format: plain, fromZero: true },
    { title: titleOf(ENERGY), format: plain },
  );
}

function showRows() {
  const columns = [
    ...[...sweep.axes, "status"].map((title) => ({ title })),
    ...sweep.figures.map((figure) => ({ title: titleOf(figure), format: formatOf(figure) })),
    { title: "notes" },
  ];
  const cells = (/** @type {Row} */ row) => [
    ...sweep.axes.map((axis) => row.point[axis]),
    row.status,
    ...sweep.figures.map((figure) => row.figures[figure]?.median ?? null),
    row.notes.join("; "),
  ];
  sortableTable(box("rows"), columns, sweep.rows.map(cells));
}

const failures = sweep.rows.filter((row) => row.status !== "ok").length;
box("state").textContent =
  `${sweep.rows.length} points${sweep.complete ? "" : " so far"}, of which ${failures} failed or were killed.`;
showPlots();
showFront();
showRows();
