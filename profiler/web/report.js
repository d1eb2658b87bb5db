// The report's page.

import { box, find, make, pageData } from "./dom.js";
import { showRouting } from "./experts.js";
import { showFlames } from "./flame.js";
import { bytes, nanos, plain } from "./format.js";
import { overTime, showFit, showHistogram, showSteps } from "./plots.js";
import { showScan } from "./scan.js";
import { sortableTable } from "./table.js";

/**
 * @typedef {{ phase: string, count: number, rows: import("./table.js").Cell[][] }} TensorRows
 * @typedef {object} Figures
 * @property {[number, number][] | null} cached
 * @property {[number, number | null][] | null} watts
 * @property {import("./plots.js").Steps | null} steps
 * @property {import("./plots.js").Bucket[] | null} histogram
 * @property {import("./plots.js").Fit | null} fit
 * @property {import("./experts.js").RoutingLayer[] | null} routing
 * @property {TensorRows[]} tensorRows
 * @property {import("./flame.js").Flame[]} flames
 * @property {Record<string, string | undefined>} unmeasured
 */

const TENSOR_COLUMNS = [
  { title: "tensor" },
  ...["size", "used", "loaded", "re-read"].map((title) => ({ title, format: bytes })),
  ...["major faults", "minor faults"].map((title) => ({ title, format: plain })),
  { title: "stall", format: nanos },
];

/** @param {TensorRows[]} phases */
function showTensors(phases) {
  const [choice, filter] = [
    find("tensor-phase", HTMLSelectElement),
    find("tensor-filter", HTMLInputElement),
  ];
  const label = (/** @type {TensorRows} */ { phase, count, rows }) =>
    rows.length < count ? `${phase}: the costliest ${rows.length} of ${count}` : phase;
  choice.append(...phases.map((phase) => make("option", {}, [label(phase)])));
  const order = { column: TENSOR_COLUMNS.length - 1, descending: true };
  const draw = () => {
    const rows = phases[choice.selectedIndex].rows.filter(([name]) =>
      String(name).includes(filter.value),
    );
    sortableTable(box("tensors"), TENSOR_COLUMNS, rows, order);
  };
  choice.addEventListener("change", draw);
  filter.addEventListener("input", draw);
  draw();
}

const report = /** @type {Figures & import("./scan-paint.js").Scan} */ (pageData());
showScan(report);
showRouting(report.routing);
overTime(
  "cached",
  report.cached,
  { title: "in the page cache", format: bytes },
  report.unmeasured.cached_bytes,
);
showSteps(report.steps);
showHistogram(report.histogram, report.unmeasured.latency_histogram);
overTime("watts", report.watts, { title: "watts", format: plain }, report.unmeasured.energy_joules);
showFit(report.fit);
showTensors(report.tensorRows);
showFlames(report.flames);
