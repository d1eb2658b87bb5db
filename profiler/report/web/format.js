// Figures as people read them. What was not measured is a dash.

/** @typedef {(value: number | null, digits?: number) => string} Format */

/** @type {Format} */
export const plain = (value, digits = 3) => {
  if (value === null) return "–";
  const isWhole = Math.abs(value) >= 10 ** (digits - 1);
  return String(isWhole ? Math.round(value) : Number(value.toPrecision(digits)));
};

/** @param {number} base @param {string[]} units @returns {Format} */
const scaled = (base, units) => (value, digits) => {
  if (!value) return plain(value);
  const power = Math.floor(Math.log(Math.abs(value)) / Math.log(base) + 1e-9);
  const place = Math.max(0, Math.min(power, units.length - 1));
  return `${plain(value / base ** place, digits)} ${units[place]}`;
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

/** With as many digits as it takes to tell neighbours apart and show them evenly spaced.
 * @param {number[]} values In order. @param {Format} format */
export function distinctLabels(values, format) {
  const [last, step] = [values[values.length - 1], values[1] - values[0]];
  const digits = step > 0 ? Math.ceil(Math.log10(last / step)) + 2 : 0;
  return values.map((value) => format(value, Math.max(3, Math.min(12, digits))));
}

/** @param {[number, number]} extent @param {number} count @param {Format} format
 * @returns {[number, string][]} */
export function labelledTicks([low, high], count, format) {
  const values = ticks(low, high, count, format);
  return distinctLabels(values, format).map((label, index) => [values[index], label]);
}
