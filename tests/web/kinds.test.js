// The report's page, for each kind of trace.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { faultscope, root, scratch, visit } from "./support.js";

function visitPageOf(trace, use) {
  faultscope("report", trace, "-o", "page.html");
  return visit("page.html", {}, use);
}

const stored = (name) => join(root, `traces/${name}.trace`);
const textOf = (page, selector) => page.locator(selector).textContent();

/** A generated file of `count` tensors, a page each. */
function writeModel(name, count) {
  const tensors = Array.from({ length: count }, (_, at) => [
    `layers.${at}.w`,
    { dtype: "U8", shape: [4096], data_offsets: [at * 4096, (at + 1) * 4096] },
  ]);
  const header = Buffer.from(JSON.stringify(Object.fromEntries(tensors)));
  const length = Buffer.alloc(8);
  length.writeUInt32LE(header.length);
  mkdirSync(dirname(join(scratch, name)), { recursive: true });
  writeFileSync(join(scratch, name), Buffer.concat([length, header, Buffer.alloc(count * 4096)]));
}

/** Imports a made-up capture in which each model is loaded in order. */
function importLoading(models, pages) {
  const line = (inode, page) =>
    ` x-1 [0] ${(inode + page / 1e4).toFixed(6)}: mm_filemap_add_to_page_cache: dev 1:1 ino ${inode} pfn=0x1 ofs=${page * 4096} order=0\n`;
  const lines = models.flatMap((_, at) =>
    [...Array(pages).keys()].map((page) => line(at + 1, page)),
  );
  writeFileSync(join(scratch, "capture"), lines.join(""));
  const files = models.flatMap((model, at) => ["--inode", String(at + 1), "--model", model]);
  faultscope("import", "capture", ...files);
}

test("a warm llama.cpp shows its scan", () =>
  visitPageOf(stored("llama-warm-pages"), async (page) => {
    assert.match(await textOf(page, "#phases tr:has-text('decode')"), /residentsequential/);
    const greenShare = await page.evaluate(() => {
      const canvas = document.getElementById("scan");
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      const rows = new Set();
      for (let at = 0; at < data.length; at += 4)
        if (data[at + 1] - data[at] > 100) rows.add(Math.floor(at / 4 / canvas.width));
      return rows.size / canvas.height;
    });
    assert.ok(greenShare > 0.8, String(greenShare));
  }));

test("a power log has its curve, and every other plot says that there is no model", () => {
  const line = (second) =>
    `01-02-2026 10:00:0${second} RAM 2000/7600MB CPU [1%@729] VDD_IN ${4000 + 1000 * second}mW/1mW\n`;
  writeFileSync(join(scratch, "power.log"), [0, 1, 2].map(line).join(""));
  faultscope("import", "power.log");
  return visitPageOf("faultscope.trace", async (page) => {
    assert.match(await textOf(page, "h1"), /used 10(\.0*)? J/);
    assert.equal(await page.locator("#watts svg").count(), 1);
    assert.equal(await page.locator("#scan").count(), 0);
    for (const id of ["cached", "steps", "histogram", "tensors", "flame"])
      assert.match(await textOf(page, `#${id}`), /^(?!.*undefined)[A-Z].{10,}\.$/, id);
  });
});

test("a run without a model says so", () => {
  faultscope("trace", "--backend", "proc", "--", "true");
  return visitPageOf("faultscope.trace", async (page) => {
    assert.match(await textOf(page, "#answer"), /no model file was seen.*--model/);
    assert.ok(!(await textOf(page, "main")).includes("undefined"));
  });
});

test("several findings are shown in order, and weights in the heap have no curve", async () => {
  await visitPageOf(stored("field/litert"), async (page) => {
    const ids = await page.locator("article h3").allTextContents();
    assert.deepEqual(ids, ["weights-copied", "weights-held-twice"]);
  });
  await visitPageOf(stored("whisper-cpp"), async (page) =>
    assert.match(await textOf(page, "#fit-bytes"), /^No curve: .* heap/),
  );
});

test("the flamegraph can be by stack", () =>
  visitPageOf(stored("llama-pinned"), async (page) => {
    await page.locator("#flame-kind").selectOption("stall by stack");
    assert.ok((await page.locator("#flame button:has-text('ggml_')").count()) > 0);
  }));

test("two files of one name are told apart", () => {
  const models = ["unet/model.safetensors", "vae/model.safetensors"];
  for (const model of models) writeModel(model, 4);
  importLoading(models, 4);
  return visitPageOf("faultscope.trace", async (page) => {
    const inTensors = await page.locator("#tensors td:nth-child(2)").allTextContents();
    assert.deepEqual([...new Set(inTensors)].toSorted(), models);
    assert.match(await textOf(page, "#files"), /startup: unet.model.*startup: vae.model/);
    assert.match(await textOf(page, "#tensor-notes"), /No stall: .* no faults/);
  });
});

test("over 6,000 tensors are drawn, and the list says how many it has", () => {
  writeModel("many.safetensors", 6500);
  importLoading(["many.safetensors"], 6500);
  return visitPageOf("faultscope.trace", async (page) => {
    assert.match(await textOf(page, "#tensor-phase"), /the costliest 4000 of 6500/);
    await page.focus("#scan");
    await page.keyboard.press("ArrowUp");
    assert.match(await textOf(page, "#scan-place"), /^layers\.3\d{3}\.w/);
  });
});
