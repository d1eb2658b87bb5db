// Draws the top of a page for the docs: node xtask/screenshot.js PAGE PICTURE [HEIGHT]

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @type {string[]} */
const [page, path, height = "960"] = process.argv.slice(2);
const folders = process.env.PATH?.split(delimiter) ?? [];
const executablePath = folders.map((folder) => join(folder, "chromium")).find(existsSync);
const browser = await chromium.launch({ executablePath });
const tab = await browser.newPage({ viewport: { width: 1100, height: Number(height) } });
await tab.goto(pathToFileURL(page).href);
await tab.screenshot({ path });
await browser.close();
