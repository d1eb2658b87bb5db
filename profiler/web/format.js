// Figures as people read them. What was not measured is a dash.

/** @typedef {(value: number | null) => string} Format */

/** @type {Format} */
export const plain = (value) => {
  if (value === null) return "–";
  return String(Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
};

/** @param {number} base @param {string[]} units @returns {Format} */
const scaled = (base, units) => (value) => {
  if (!value) return plain(value);
  const power = Math.floor(Math.log(Math.abs(value)) / Math.log(base) + 1e-9);
  const place = Math.max(0, Math.min(power, units.length - 1));
  return `${plain(value / base ** place)} ${units[place]}`;
};

export const bytes = scaled(1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
export const nanos = scaled(1000, ["ns", "µs", "ms", "s"]);

/** Round values from `low` to `high`, at most about `count` of them.
 * @param {number} low @param {number} high @param {number} count @param {Format} format */
export function ticks(low, high, count, format) {
  const least = (high - low) / Math.max(count, 1);
  if (!(least > 0)) return [low];
  const decade = 10 ** Math.floor(Math.log10(least));
  const decimal =
    [1, 2, 5, 10].map((times) => times * decade).find((step) => step >= least) ?? least;
  const step = format === bytes ? 2 ** Math.ceil(Math.log2(least)) : decimal;
  const first = Math.ceil(low / step);
  return Array.from(
    { length: Math.floor(high / step) - first + 1 },
    (_, index) => (first + index) * step,
  );
}
