// The pages, in a real browser.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { faultscope, root, scratch, thrashing, visit } from "./support.js";

const report = JSON.parse(faultscope("report", thrashing, "--format", "json"));
faultscope("report", thrashing, "-o", "report.html");

/** Points at the picture, `x` and `y` being shares of its plot, and gives the first line of the tip. */
async function pointAt(page, x, y) {
  await page.locator("#scan").scrollIntoViewIfNeeded();
  const frame = await page.locator("#scan").boundingBox();
  await page.mouse.move(
    frame.x + 60 + x * (frame.width - 110),
    frame.y + 20 + (1 - y) * (frame.height - 42),
    { steps: 2 },
  );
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
    for (let turn = 0; turn < 5; turn++) await page.mouse.wheel(0, -200);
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

test("the tensor table sorts, and the flamegraph widens a frame", () =>
  visit("report.html", {}, async (page) => {
    await page.click("#tensors th:has-text('tensor') button");
    assert.match(await page.locator("#tensors td").first().textContent(), /^blk\.0\./);
    await page.click("#tensors th:has-text('size') button");
    assert.equal(await page.locator("#tensors td").first().textContent(), "token_embd.weight");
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
  const { uses, tokens } = JSON.parse(faultscope("report", trace, "--format", "json")).routing[layer];
  faultscope("report", trace, "-o", "mixture.html");
  await visit("mixture.html", {}, async (page) => {
    const map = page.locator("#routing-map");
    const { width, height } = await map.boundingBox();
    await map.hover({ position: { x: (width * (expert + 0.5)) / 32, y: (height * (layer + 0.5)) / 24 } });
    const tip = await page.locator("#tip").textContent();
    assert.ok(tip.startsWith(`layer 5, expert 20: ${uses[expert]} of ${tokens} tokens`), tip);
    const ofUses = await map.screenshot();
    await page.locator("#routing-kind").selectOption("misses");
    assert.ok(!ofUses.equals(await map.screenshot()));
  });
  await visit("report.html", {}, async (page) => assert.ok(await page.locator("#routing").isHidden()));
});
