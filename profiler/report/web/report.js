// The report's page.

import { box, find, make, note, pageData } from "./dom.js";
import { showRouting } from "./experts.js";
import { showFlames } from "./flame.js";
import { bytes, nanos, plain } from "./format.js";
import { asStairs, overTime, showFit, showHistogram, showSteps } from "./plots.js";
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
 * @property {Record<string, string | undefined> | null} tensorsUnmeasured
 * @property {import("./flame.js").Flame[]} flames
 * @property {Record<string, string | undefined>} unmeasured
 */

/** In the order of a row's cells. Those with a key may be unmeasured. */
const TENSOR_COLUMNS = [
  { title: "tensor" },
  { title: "file" },
  { title: "stall", format: nanos, key: "stall_ns" },
  { title: "re-read", format: bytes, key: "reloaded_bytes" },
  { title: "loaded", format: bytes, key: "loaded_bytes" },
  { title: "size", format: bytes },
  { title: "used", format: bytes, key: "working_set_bytes" },
  { title: "major faults", format: plain, key: "major_faults" },
  { title: "minor faults", format: plain, key: "minor_faults" },
  { title: "CPU time", format: nanos },
  { title: "its error", format: nanos },
];

/** @param {Figures & import("./scan-paint.js").Scan} report */
function showTensors({ tensorRows: phases, tensorsUnmeasured, files, hasSamples }) {
  const [choice, filter] = [
    find("tensor-phase", HTMLSelectElement),
    find("tensor-filter", HTMLInputElement),
  ];
  if (phases[0].rows.length === 0) {
    choice.parentElement?.remove();
    return note(box("tensors"), "No model file was seen.");
  }
  const label = (/** @type {TensorRows} */ { phase, count, rows }) =>
    rows.length < count ? `${phase}: the costliest ${rows.length} of ${count}` : phase;
  choice.append(...phases.map((phase) => make("option", {}, [label(phase)])));
  const isEmpty = (/** @type {number} */ column) =>
    phases.every(({ rows }) => rows.every((row) => row[column] === null));
  const isShown = TENSOR_COLUMNS.map(({ title }, column) =>
    title === "file" ? files.length > 1 : !isEmpty(column),
  );
  for (const { title, key } of TENSOR_COLUMNS.filter((_, column) => !isShown[column]))
    if (key)
      box("tensor-notes").append(make("li", {}, [`No ${title}: ${tensorsUnmeasured?.[key]}.`]));
  const columns = TENSOR_COLUMNS.filter((_, column) => isShown[column]);
  const hasLoaded = phases[0].rows.some((row) => row[4]);
  const first = hasSamples && !hasLoaded ? "CPU time" : "loaded";
  const order = { column: columns.findIndex(({ title }) => title === first), descending: true };
  const draw = () => {
    const wanted = filter.value.trim().toLowerCase();
    const rows = phases[choice.selectedIndex].rows
      .filter(([name]) => String(name).toLowerCase().includes(wanted))
      .map((row) => row.with(1, files[Number(row[1])]?.[0] ?? ""))
      .map((row) => row.filter((_, column) => isShown[column]));
    sortableTable(box("tensors"), columns, rows, order);
  };
  choice.addEventListener("change", draw);
  filter.addEventListener("input", draw);
  draw();
}

/** The command stays selected, for a browser that refuses the clipboard. */
function copyCommand() {
  getSelection()?.selectAllChildren(box("command"));
  const done = () => Object.assign(box("copy"), { textContent: "Copied" });
  navigator.clipboard?.writeText(box("command").textContent).then(done, () => {});
}

document.getElementById("copy")?.addEventListener("click", copyCommand);
const report = /** @type {Figures & import("./scan-paint.js").Scan} */ (pageData());
showScan(report);
showRouting(report.routing);
overTime(
  "cached",
  report.cached && asStairs(report.cached),
  { title: "in the page cache", format: bytes },
  report.unmeasured.cached_bytes,
);
showSteps(report.steps);
showHistogram(report.histogram, report.unmeasured.latency_histogram);
overTime("watts", report.watts, { title: "watts", format: plain }, report.unmeasured.energy_joules);
showFit(report.fit);
showTensors(report);
showFlames(report.flames);
