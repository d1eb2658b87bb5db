// The page of a fitted sweet-spot model.

import { COLORS, chart } from "./chart.js";
import { box, make, pageData } from "./dom.js";
import { plain } from "./format.js";
import { sortableTable } from "./table.js";

/**
 * @typedef {object} Model
 * @property {"energy" | "time"} target
 * @property {number[]} theta
 * @property {number[] | null} theta_standard_errors
 * @property {{ input: number, output: number, cost: number }[]} samples
 * @property {{ input_length: number, output_length: number | null, cost_per_token: number | null, extrapolated: boolean, unmeasured: Record<string, string | undefined> }[]} best
 */

const model = /** @type {Model} */ (pageData());
const TERMS = ["1", "I²/O", "I", "I/O", "O", "1/O"];
const MAX_LENGTHS = 24;
const costTitle = model.target === "energy" ? "joules a token" : "seconds a token";

/** @param {number} input @param {number} output */
function modelled(input, output) {
  const terms = [1, (input * input) / output, input, input / output, output, 1 / output];
  return terms.reduce((sum, term, index) => sum + term * model.theta[index], 0);
}

/** @param {"input" | "output"} side @param {number} most */
function lengthsOf(side, most) {
  const all = [...new Set(model.samples.map((sample) => sample[side]))].sort((a, b) => a - b);
  return all.filter((_, index) => index % Math.ceil(all.length / most) === 0);
}

function showHeatMap() {
  const [inputs, outputs] = [lengthsOf("input", MAX_LENGTHS), lengthsOf("output", MAX_LENGTHS)];
  const logs = model.samples.map((sample) => Math.log(sample.cost)).sort((a, b) => a - b);
  const [low, high] = [logs[0], logs[logs.length - 1]];
  const rows = inputs.map((input) => {
    const costs = outputs.map((output) => modelled(input, output));
    const cells = costs.map((cost) => {
      const cell = make("td", { className: cost === Math.min(...costs) ? "cheapest" : "" }, [
        plain(cost),
      ]);
      const depth = Math.max(0, Math.min(1, (Math.log(cost) - low) / (high - low) || 0));
      cell.style.background = `color-mix(in srgb, var(--blue) ${60 * depth}%, var(--paper))`;
      return cell;
    });
    return make("tr", {}, [make("td", {}, [String(input)]), ...cells]);
  });
  const headings = [`${costTitle}; input ↓ output →`, ...outputs].map((text) =>
    make("th", {}, [String(text)]),
  );
  box("heat").append(make("table", {}, [make("tr", {}, headings), ...rows]));
}

function showCurves() {
  const outputs = lengthsOf("output", Number.MAX_SAFE_INTEGER);
  /** @type {import("./chart.js").Series[]} */
  const series = lengthsOf("input", COLORS.length).flatMap((input, index) => {
    const own = { name: `input ${input}`, color: COLORS[index] };
    const measured = model.samples.filter((sample) => sample.input === input);
    return [
      {
        ...own,
        kind: "line",
        dots: outputs.map((output, x) => ({ x, y: modelled(input, output) })),
      },
      {
        ...own,
        kind: "dots",
        dots: measured.map((sample) => ({ x: outputs.indexOf(sample.output), y: sample.cost })),
      },
    ];
  });
  const format = (/** @type {number | null} */ x) => String(outputs[Number(x)]);
  chart(
    box("curves"),
    series,
    { title: "output length", format, ticks: [...outputs.keys()] },
    { title: costTitle, format: plain },
  );
}

showHeatMap();
showCurves();
sortableTable(
  box("best"),
  [
    ...["input", "best output", costTitle].map((title) => ({ title, format: plain })),
    { title: "note" },
  ],
  model.best.map((best) => [
    best.input_length,
    best.output_length,
    best.cost_per_token,
    best.unmeasured.output_length ?? (best.extrapolated ? "outside the lengths measured" : ""),
  ]),
);
sortableTable(
  box("theta"),
  ["", "term", "coefficient", "± error"].map((title) => ({ title })),
  TERMS.map((term, index) => [
    `θ${index}`,
    term,
    model.theta[index].toExponential(6),
    model.theta_standard_errors?.[index].toExponential(1) ?? null,
  ]),
);
