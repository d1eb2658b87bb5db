// Our JSON, in the programs that it is written for.

import assert from "node:assert/strict";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import Ajv from "ajv/dist/2020.js";
import { faultscope, root, scratch, thrashing, visit } from "./support.js";

const exported = (format, ...more) => faultscope("report", thrashing, "--format", format, ...more);
const { total } = JSON.parse(exported("json"));
const TOTALS = {
  stall: total.stall_ns,
  faults: total.major_faults + total.minor_faults,
  bytes: total.loaded_bytes,
};

test("every recorded trace's report holds to the schema", () => {
  const validate = new Ajv().compile(JSON.parse(faultscope("schema")));
  const traces = readdirSync(join(root, "traces")).filter((name) => name.endsWith(".trace"));
  writeFileSync(join(scratch, "log"), "RAM 1/2MB cpu@40C VDD_IN 7000/7000\n".repeat(30));
  faultscope("import", "log", "--onto", thrashing, "-o", "powered.trace");
  for (const path of ["powered.trace", ...traces.map((name) => join(root, "traces", name))]) {
    const report = JSON.parse(faultscope("report", path, "--format", "json"));
    assert.ok(validate(report), `${path}: ${JSON.stringify(validate.errors)}`);
    report.phases[0].loaded_bytes = "many";
    assert.ok(!validate(report));
  }
});

test("speedscope loads the profile", () =>
  visit(
    join(root, "node_modules/speedscope/dist/release/index.html"),
    { siblings: true },
    async (page) => {
      writeFileSync(
        join(scratch, "run.speedscope.json"),
        exported("speedscope", "--weight", "faults"),
      );
      await page.setInputFiles("input[type=file]", join(scratch, "run.speedscope.json"));
      await page.getByText("Sandwich").click();
      const tensor = total.tensors.find(({ name }) => name === "token_embd.weight");
      const faults = tensor.major_faults + tensor.minor_faults;
      const row = await page.locator("tr", { hasText: tensor.name }).textContent();
      const share = Math.round((100 * faults) / TOTALS.faults);
      assert.ok(row.startsWith(`${faults.toLocaleString("en")} (${share}%)`), row);
    },
  ));

test("d3-flame-graph draws the tree, whose total is the report's", async () => {
  const library = join(root, "node_modules/d3-flame-graph/dist/d3-flamegraph.js");
  writeFileSync(
    join(scratch, "d3.html"),
    '<!doctype html><link rel="icon" href="data:,"><div id="chart"></div>',
  );
  await visit("d3.html", {}, async (page) => {
    await page.addScriptTag({ path: join(root, "node_modules/d3/dist/d3.js") });
    await page.addScriptTag({ path: library });
    for (const [weight, expected] of Object.entries(TOTALS)) {
      const drawn = await page.evaluate(
        (tree) => {
          document.getElementById("chart").replaceChildren();
          d3.select("#chart").datum(tree).call(flamegraph().width(1000));
          return d3
            .selectAll("#chart g")
            .data()
            .map((node) => [node.data.name, node.value]);
        },
        JSON.parse(exported("d3", "--weight", weight)),
      );
      assert.deepEqual(drawn[0], ["all", expected]);
      assert.ok(
        ["decode", "layer 3", "token_embd.weight"].every((name) =>
          drawn.some(([other]) => other === name),
        ),
      );
    }
  });
});
