// The pages, in a real browser.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { faultscope, root, scratch, thrashing, visit } from "./support.js";

const report = JSON.parse(faultscope("report", thrashing, "--format", "json"));
faultscope("report", thrashing, "-o", "report.html");

/** The place on the screen of `x` and `y`, which are shares of the picture's plot. */
async function placeIn(page, x, y) {
  await page.locator("#scan").scrollIntoViewIfNeeded();
  const frame = await page.locator("#scan").boundingBox();
  const width = frame.width - 64 - Math.min(130, 0.2 * frame.width);
  return { x: frame.x + 64 + x * width, y: frame.y + 20 + (1 - y) * (frame.height - 42) };
}

/** Points at the picture, and gives the first line of the tip. */
async function pointAt(page, x, y) {
  const place = await placeIn(page, x, y);
  await page.mouse.move(place.x, place.y, { steps: 2 });
  return (await page.locator("#tip").textContent()).split("\n")[0];
}

test("a thrashing run zooms, and names the tensor under the pointer", () =>
  visit("report.html", {}, async (page) => {
    assert.match(await page.locator("h1").textContent(), /do not fit in memory: decode re-read/);
    assert.match(await pointAt(page, 0.6, 0.1), /^token_embd.weight/);
    const tensor = report.total.tensors.find(({ name }) => name === "blk.20.ffn_up.weight");
    const middle = (tensor.offset + tensor.size_bytes / 2) / report.files[0].size_bytes;
    assert.match(await pointAt(page, 0.6, middle), /^blk.20.ffn_up.weight/);
    const [view, picture] = [
      () => page.locator("#scan-view").textContent(),
      () => page.locator("#scan").screenshot(),
    ];
    const [wholeView, wholePicture] = [await view(), await picture()];
    await pointAt(page, 0.6, middle);
    const scrolled = await page.evaluate(() => scrollY);
    await page.mouse.wheel(0, -60);
    await page.waitForFunction((before) => scrollY < before, scrolled);
    assert.equal(await view(), wholeView);
    await pointAt(page, 0.6, middle);
    await page.keyboard.down("Control");
    for (let turn = 0; turn < 5; turn++) await page.mouse.wheel(0, -200);
    await page.keyboard.up("Control");
    await page.waitForFunction(
      (before) => document.getElementById("scan-view").textContent !== before,
      wholeView,
    );
    assert.match(await pointAt(page, 0.6, 0.1), /^blk\./);
    assert.notDeepEqual(await picture(), wholePicture);
    await page.click("#zoom-reset");
    assert.equal(await view(), wholeView);
  }));

test("each token is a tooth of the saw", () =>
  visit("report.html", {}, async (page) => {
    const teeth = await page.evaluate(() => {
      const canvas = document.getElementById("scan");
      const row = canvas.getContext("2d").getImageData(0, canvas.height / 2, canvas.width, 6).data;
      const isRed = (x) =>
        [0, 1, 2, 3, 4, 5].some(
          (y) => row[4 * (y * canvas.width + x)] - row[4 * (y * canvas.width + x) + 2] > 120,
        );
      const reds = [...Array(canvas.width).keys()].filter(isRed);
      return reds.filter((x, index) => index === 0 || x - reds[index - 1] > 8).length;
    });
    const steps = report.total.steps;
    assert.ok(teeth > 0.7 * steps && teeth <= steps + 1, `${teeth} teeth for ${steps} steps`);
  }));

const PHONE = { viewport: { width: 390, height: 720 }, hasTouch: true, isMobile: true };
const decodeSteps = report.phases.find(({ name }) => name === "decode").spans[0].steps;

/** The seconds that the picture shows, from and to. */
async function shownSeconds(page) {
  const text = await page.locator("#scan-view").textContent();
  const ends = text.split(",")[0].split(" to ");
  return ends.map((end) => Number.parseFloat(end) / (end.endsWith("ms") ? 1000 : 1));
}

async function assertFrames(page, { start_ns, duration_ns }) {
  const [from, to] = (await shownSeconds(page)).map((seconds) => seconds * 1e9);
  assert.ok(from <= start_ns && start_ns + duration_ns <= to && to - from < 1.2 * duration_ns);
}

test("keys frame a token and name a tensor", () =>
  visit("report.html", {}, async (page) => {
    await page.focus("#scan");
    const before = report.total.steps - decodeSteps.length;
    for (let step = 0; step < before + 3; step++) await page.keyboard.press("]");
    await assertFrames(page, decodeSteps[2]);
    for (let press = 0; press < 20; press++) await page.keyboard.press("ArrowDown");
    const place = await page.locator("#scan-place").textContent();
    assert.match(place, /^token_embd.weight .* decode token 3 /);
    for (let press = 0; press < 12; press++) await page.keyboard.press("+");
    const [from, to] = await shownSeconds(page);
    assert.ok(from < to && to - from < 0.01);
  }));

test("a finger frames a token and names a tensor, and two zoom in time alone", () =>
  visit("report.html", PHONE, async (page) => {
    const { start_ns, duration_ns } = decodeSteps[6];
    const place = await placeIn(page, (start_ns + duration_ns / 2) / report.total.duration_ns, 0.1);
    await page.touchscreen.tap(place.x, place.y);
    await assertFrames(page, decodeSteps[6]);
    const named = await page.locator("#scan-place").textContent();
    assert.match(named, /^token_embd.weight .* decode token 7 /);
    assert.ok(await page.locator("#tip").isHidden());
    await page.tap("#zoom-reset");
    const view = async () => (await page.locator("#scan-view").textContent()).split(", ");
    const [[time, offset], middle] = [await view(), await placeIn(page, 0.5, 0.5)];
    const fingers = await page.context().newCDPSession(page);
    const spread = (type, pixels) =>
      fingers.send("Input.dispatchTouchEvent", {
        type,
        touchPoints: pixels
          ? [-1, 1].map((side) => ({ ...middle, x: middle.x + side * pixels }))
          : [],
      });
    await spread("touchStart", 30);
    for (const pixels of [50, 70, 90]) await spread("touchMove", pixels);
    await spread("touchEnd");
    const pinched = await view();
    assert.ok(pinched[0] !== time && pinched[1] === offset, pinched.join());
  }));

test("the tensor table sorts, and the flamegraph widens a frame", () =>
  visit("report.html", {}, async (page) => {
    await page.click("#tensors th:has-text('tensor') button");
    assert.match(await page.locator("#tensors td").first().textContent(), /^blk\.0\./);
    await page.click("#tensors th:has-text('size') button");
    assert.equal(await page.locator("#tensors td").first().textContent(), "token_embd.weight");
    assert.equal(await page.evaluate(() => document.activeElement.textContent), "size");
    await page.fill("#tensor-filter", "BLK.20.FFN_UP");
    assert.equal(await page.locator("#tensors tbody tr").count(), 1);
    await page.click("#flame button:text-is('prefill')");
    assert.equal(await page.locator("#flame button:text-is('decode')").count(), 0);
    assert.ok(
      (await page.locator("#steps svg, #cached svg, #histogram svg, #fit-bytes svg").count()) === 4,
    );
  }));

test("it is dark when asked, and fits a phone", () =>
  visit(
    "report.html",
    { colorScheme: "dark", viewport: { width: 360, height: 740 } },
    async (page) => {
      const paper = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
      assert.equal(await paper(), "rgb(20, 23, 28)");
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
      const stall = await page.locator("#phases th:text-is('stall')").boundingBox();
      assert.ok(stall.x + stall.width <= 360);
      await page.click("#theme");
      assert.equal(await paper(), "rgb(255, 255, 255)");
    },
  ));

test("a name that tries to be code is shown as it is", async () => {
  const name = "</script><img src=x onerror=alert(1)>\"';{{data}}";
  const header = Buffer.from(
    JSON.stringify({ [name]: { dtype: "U8", shape: [65536], data_offsets: [0, 65536] } }),
  );
  const length = Buffer.alloc(8);
  length.writeUInt32LE(header.length);
  writeFileSync(
    join(scratch, "<b>.safetensors"),
    Buffer.concat([length, header, Buffer.alloc(65536)]),
  );
  const event = (time, page) =>
    ` x-1 [0] ${time}: mm_filemap_add_to_page_cache: dev 1:1 ino 1 pfn=0x1 ofs=${page * 4096} order=0\n`;
  writeFileSync(join(scratch, "capture"), event("1.000000", 1) + event("2.000000", 9));
  faultscope("import", "capture", "--inode", "1", "--model", "<b>.safetensors");
  faultscope("report", "faultscope.trace", "-o", "names.html");
  faultscope("report", "faultscope.trace", "-o", "names.svg");
  await visit("names.html", {}, async (page) => {
    assert.equal(await page.locator("#tensors td").first().textContent(), name);
    assert.ok((await pointAt(page, 0.5, 0.5)).startsWith(name));
    assert.equal(await page.locator("img, b").count(), 0);
  });
  await visit("names.svg", {}, async (page) => {
    assert.ok(
      (await page.locator("title").allTextContents()).some((title) =>
        title.startsWith("</script><img"),
      ),
    );
  });
});

test("a sweep's page and a sweet spot's have their plots", async () => {
  const grid = [
    "--axis",
    "input=1,2,4",
    "--axis",
    "output=1,2,4",
    "--repeats",
    "1",
    "--warmup",
    "0",
  ];
  faultscope(
    "sweep",
    ...grid,
    "--trace",
    "--backend proc",
    "-o",
    "out",
    "--",
    "sleep",
    "0.0{output}{input}",
  );
  faultscope("sweetspot", "out", "--target", "time", "--html", "spot.html");
  await visit("out/sweep.html", {}, async (page) => {
    assert.ok((await page.locator("#plots svg").count()) >= 4);
    assert.equal(await page.locator("#rows tbody tr").count(), 9);
    assert.match(await page.locator("#front").textContent(), /Not measured/);
  });
  await visit("spot.html", {}, async (page) =>
    assert.equal(await page.locator("#heat .cheapest").count(), 3),
  );
});

test("a mixture's heat map gives each expert's use, and a dense model has none", async () => {
  const trace = join(root, "traces/granite-experts.trace");
  const [layer, expert] = [5, 20];
  const { uses, tokens } = JSON.parse(faultscope("report", trace, "--format", "json")).routing[
    layer
  ];
  faultscope("report", trace, "-o", "mixture.html");
  await visit("mixture.html", {}, async (page) => {
    const map = page.locator("#routing-map");
    const { width, height } = await map.boundingBox();
    await map.hover({
      position: {
        x: 46 + ((width - 46) * (expert + 0.5)) / 32,
        y: 16 + ((height - 16) * (layer + 0.5)) / 24,
      },
    });
    const tip = await page.locator("#tip").textContent();
    assert.ok(tip.startsWith(`layer 5, expert 20: ${uses[expert]} of ${tokens} tokens`), tip);
    const ofUses = await map.screenshot();
    await page.locator("#routing-kind").selectOption("misses");
    assert.ok(!ofUses.equals(await map.screenshot()));
  });
  await visit("report.html", {}, async (page) =>
    assert.ok(await page.locator("#routing").isHidden()),
  );
});
