// Headless Chromium, and the service that tests/browser.rs has started.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

/** @import { TestContext } from "node:test" */
/** @import { BrowserContextOptions, Locator } from "playwright-core" */

const PATIENCE_MS = 60_000;

export const setting = (/** @type {string} */ name) =>
  process.env[name] ?? assert.fail(`${name} is unset: run ./dev test browser`);

export const url = setting("URL");
export const key = setting("KEY");

const executablePath = setting("PATH")
  .split(delimiter)
  .map((folder) => join(folder, "chromium"))
  .find(existsSync);
const browser = await chromium.launch({
  executablePath: executablePath ?? assert.fail("chromium is not on PATH"),
  args: [
    // Chromium calls home by itself, unless no name resolves.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // The one port that it bars among those that the tests' servers may get.
    "--explicitly-allowed-ports=10080",
  ],
});
after(() => browser.close());

/**
 * Opens a page in a new profile. The test fails if the page throws, opens a dialog, breaks its
 * Content-Security-Policy, or asks anything of an origin other than its own and the service's.
 * @param {TestContext} test
 * @param {string} address
 * @param {BrowserContextOptions} [options]
 */
export async function visit(test, address, options) {
  const context = await browser.newContext(options);
  context.setDefaultTimeout(PATIENCE_MS);
  const origins = [new URL(address).origin, url];
  /** @type {string[]} */
  const faults = [];
  context.on("weberror", (error) => faults.push(`${error.error().stack}`));
  context.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  context.on("console", (message) => {
    if (/Content.Security.Policy|Trusted/.test(message.text())) faults.push(message.text());
  });
  context.on("request", (request) => {
    const { origin, protocol } = new URL(request.url());
    if (protocol !== "data:" && !origins.includes(origin)) faults.push(`asked ${request.url()}`);
  });
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  const page = await context.newPage();
  await page.goto(address);
  return page;
}

/**
 * Calls the service from outside the browser.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 */
export async function api(method, path, body) {
  const headers = { Authorization: `Bearer ${key}` };
  const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
  assert.ok(response.ok, `${method} ${path}: ${response.status}`);
  return response.json();
}

/** Repeats a check until it stops throwing. */
export async function eventually(/** @type {() => Promise<unknown>} */ check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(50);
  }
}

/**
 * Waits until an element can be seen, with exactly this text or with one that matches.
 * @param {Locator} element
 * @param {string | RegExp} expected
 */
export const shows = (element, expected) =>
  eventually(async () => {
    const text = await element.innerText();
    if (typeof expected === "string") assert.equal(text, expected);
    else assert.match(text, expected);
    assert.ok(await element.isVisible(), `${element} is hidden`);
  });
