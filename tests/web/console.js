// The console, as its user sees it.

import { key, url, visit } from "./browser.js";

/** @import { TestContext } from "node:test" */
/** @import { BrowserContextOptions, Page } from "playwright-core" */

/**
 * Follows the link that `./dev` prints.
 * @param {TestContext} test
 * @param {BrowserContextOptions} [options]
 */
export const openConsole = (test, options) => visit(test, `${url}/console#key=${key}`, options);

/**
 * Fills fields by their labels, and presses a button.
 * @param {Page} page
 * @param {string} button
 * @param {Record<string, string>} [fields]
 */
export async function submit(page, button, fields = {}) {
  for (const [label, text] of Object.entries(fields)) {
    await page.getByLabel(label, { exact: true }).filter({ visible: true }).fill(text);
  }
  await page.getByRole("button", { name: button, exact: true }).click();
}

/** The error that is shown in a part of the page. */
export const alertIn = (/** @type {Page} */ page, /** @type {string} */ part) =>
  page.locator(part).getByRole("alert");
