// The first screen, and the page by keyboard: at desktop and phone width, in light and dark.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { faultscope, root, visit } from "./support.js";

const SCREENS = [
  { width: 1280, height: 800 },
  { width: 390, height: 844 },
].flatMap((viewport) => ["light", "dark"].map((colorScheme) => ({ viewport, colorScheme })));

/** Gives `use` the page on each screen, with the trace's JSON. */
async function onEachScreen(name, use) {
  const trace = join(root, `traces/${name}.trace`);
  const report = JSON.parse(faultscope("report", trace, "--format", "json"));
  faultscope("report", trace, "-o", "glance.html");
  for (const screen of SCREENS) await visit("glance.html", screen, (page) => use(page, report));
}

const textOf = (page, selector) => page.locator(selector).first().textContent();

async function assertOnScreen(page, selector) {
  const { x, y, width, height } = await page.locator(selector).first().boundingBox();
  const screen = page.viewportSize();
  assert.ok(y >= -1 && y + height <= screen.height + 1 && x + width <= screen.width, selector);
}

async function tabTo(page, selector) {
  const isThere = () => page.evaluate((own) => document.activeElement.matches(own), selector);
  for (let presses = 0; !(await isThere()); presses++) {
    assert.ok(presses < 60, `${selector} cannot be reached`);
    await page.keyboard.press("Tab");
  }
}

/** A row of a table, by its headings. */
async function rowOf(page, table, name) {
  const headings = await page.locator(`${table} th`).allTextContents();
  const cells = await page.locator(`${table} tr:has(td:text-is('${name}')) td`).allTextContents();
  return Object.fromEntries(headings.map((heading, column) => [heading, cells[column]]));
}

const seconds = (text) => Number.parseFloat(text) / (text.endsWith("ms") ? 1000 : 1);

test("the first screen has the speed, the cause, the RAM and the remedy, and then the bars", () =>
  onEachScreen("llama-today", async (page) => {
    const order = ["#speed", "h1", "#ram", "#answer .advice", "#command", "#accounts .bar div"];
    const tops = [];
    for (const part of order) {
      await assertOnScreen(page, part);
      tops.push((await page.locator(part).first().boundingBox()).y);
    }
    assert.ok(tops.every((top, place) => place === 0 || top > tops[place - 1]));
    assert.match(await textOf(page, "#answer .advice"), /should save about/);
    const widths = await page
      .locator("#accounts table:first-child .bar div")
      .evaluateAll((bars) => bars.map((bar) => bar.clientWidth / bar.parentElement.clientWidth));
    assert.ok(widths[0] > 2 * widths[1] && widths[1] > 0, widths.join());
  }));

test("a warm run gives its first token and one rate, and says what that rate counts", () =>
  onEachScreen("llama-warm", async (page) => {
    await assertOnScreen(page, "#speed");
    assert.match(
      await textOf(page, "#speed"),
      /first token came 348ms.* 81\.1 tokens a second in decode/,
    );
    assert.equal((await rowOf(page, "#phases", "decode"))["tokens a second"], "81.1");
    assert.match(await textOf(page, "main"), /inside steps, which was 185ms of decode's 217ms/);
  }));

test("a server's decode leaves out its pauses, and its cache falls only at the eviction", () =>
  onEachScreen("field/llama-f5e6915-evicted", async (page, { requests }) => {
    const answering = requests.map((own) => own.duration_ns - own.time_to_first_token_ns);
    const decode = seconds((await rowOf(page, "#phases", "decode")).time);
    assert.ok(decode < (1.05 * answering.reduce((a, b) => a + b)) / 1e9, String(decode));
    const path = await page.locator("#cached path[fill=none]").getAttribute("d");
    const points = path.match(/[\d.]+,[\d.]+/g).map((point) => point.split(",").map(Number));
    const slopes = points.filter(
      ([x, y], at) => at && x !== points[at - 1][0] && y !== points[at - 1][1],
    );
    assert.ok(new Set(points.map(([, y]) => y)).size > 2);
    assert.deepEqual(slopes, []);
    assert.doesNotMatch(await textOf(page, "main"), /not (itself )?load(ed)? (them )?again/);
  }));

test("short of memory, the weights in use have one figure", () =>
  onEachScreen("llama-limited", async (page) => {
    assert.equal((await rowOf(page, "#phases", "decode"))["working set MiB"], "≤136.9");
    assert.match(await textOf(page, "#accounts"), /weights in RAM, of ≤136\.9 in use74\.5/);
  }));

test("an image model's files have their folders, and pinning is not advised where it loses", () =>
  onEachScreen("loader-image", async (page) => {
    assert.match(await textOf(page, "#files"), /text-encode: text_encoder\/model\.safetensors/);
    assert.doesNotMatch(await textOf(page, "main"), /--pin/);
    const { points } = JSON.parse(await textOf(page, "#data")).fit;
    const bytes = (cost) => cost.reloaded_bytes_per_token?.expected ?? 0;
    assert.ok(points.every((point) => bytes(point.pinned) <= bytes(point)));
  }));

test("by keyboard, the tensor's name stays on screen, and ] goes on from where one has zoomed", () =>
  onEachScreen("llama-limited", async (page) => {
    await tabTo(page, "#scan");
    const press = async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
      return textOf(page, "#scan-place");
    };
    await press("+", "+", "+");
    const token = async (key) => Number((await press(key)).match(/decode token (\d+)/)[1]);
    const next = await token("]");
    assert.ok(next > 3, String(next));
    assert.deepEqual(
      [await token("]"), await token("["), await token("[")],
      [next + 1, next, next - 1],
    );
    assert.match(await press("ArrowUp"), /^blk\./);
    await assertOnScreen(page, "#scan-place");
  }));

test("Enter in the flamegraph widens a frame and keeps the focus on it", () =>
  onEachScreen("llama-limited", async (page) => {
    await tabTo(page, "#flame button:nth-child(2)");
    const focused = () =>
      page.evaluate(() => document.activeElement.closest("#flame button")?.textContent);
    const name = await focused();
    await page.keyboard.press("Enter");
    assert.equal(await focused(), name);
    assert.equal(await page.evaluate(() => document.activeElement.style.width), "100%");
    assert.ok((await textOf(page, "#flame-place")).startsWith(`${name}: `));
  }));

test("the map of experts is reached and read by keyboard, and has numbers on both axes", () =>
  onEachScreen("granite-experts", async (page, { routing }) => {
    await tabTo(page, "#routing-map");
    await page.evaluate(() => {
      const { fillText } = CanvasRenderingContext2D.prototype;
      globalThis.written = [];
      CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
        globalThis.written.push(text);
        fillText.call(this, text, ...place);
      };
    });
    for (const key of ["Right", "Right", "Right", "Down"]) await page.keyboard.press(`Arrow${key}`);
    assert.ok(
      (await textOf(page, "#routing-place")).startsWith(
        `layer 1, expert 2: ${routing[1].uses[2]} of`,
      ),
    );
    await assertOnScreen(page, "#routing-place");
    const written = await page.evaluate(() => globalThis.written);
    for (const label of ["L0", "L22", "0", "16"]) assert.ok(written.includes(label), label);
  }));
