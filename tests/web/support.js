// The faultscope binary, and a headless Chromium that may reach nothing.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

export const root = fileURLToPath(new URL("../..", import.meta.url));
export const thrashing = join(root, "traces/llama-limited.trace");
export const scratch = mkdtempSync(join(tmpdir(), "faultscope-web-"));

export function faultscope(...words) {
  return execFileSync(join(root, "target/debug/faultscope"), words, {
    cwd: scratch,
    encoding: "utf8",
    maxBuffer: 1 << 28,
    stdio: "pipe",
  });
}

const executablePath = process.env.PATH.split(delimiter)
  .map((folder) => join(folder, "chromium"))
  .find(existsSync);
const browser = await chromium.launch({ executablePath });
after(async () => {
  await browser.close();
  rmSync(scratch, { recursive: true });
});

/** Opens a file, and fails on any error or request that `use` leaves behind. */
export async function visit(file, options, use) {
  const page = await browser.newPage({ viewport: { width: 1200, height: 900 }, ...options });
  const [url, troubles] = [
    pathToFileURL(file.startsWith("/") ? file : join(scratch, file)).href,
    [],
  ];
  page.on("console", (message) => message.type() === "error" && troubles.push(message.text()));
  page.on("pageerror", (error) => troubles.push(error.message));
  page.on("dialog", (dialog) => troubles.push("a dialog") && dialog.dismiss());
  const isOwn = (other) => other === url || (options.siblings && other.startsWith("file:"));
  page.on("request", (request) => isOwn(request.url()) || troubles.push(request.url()));
  await page.route(/^https?:/, (route) => route.abort());
  await page.goto(url);
  await use(page);
  await page.close();
  assert.deepEqual(troubles, []);
}
