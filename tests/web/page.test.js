// What holds for the console as a whole: its key, users' text, the keyboard and a phone.

import assert from "node:assert/strict";
import { test } from "node:test";
import { api, key, setting, shows, url, visit } from "./browser.js";
import { alertIn, openConsole, submit } from "./console.js";

const MARKUP = "<img src=x onerror=alert(1)>";

test("a link's key leaves the address bar, and stays in its tab", async (t) => {
  const page = await visit(t, `${url}/console/#key=${key}`);
  await shows(page.locator("#condition"), "Healthy");
  assert.equal(page.url(), `${url}/console`);
  assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] });
  await page.reload();
  await shows(page.locator("#condition"), "Healthy");

  const other = await page.context().newPage();
  await other.goto(`${url}/console`);
  await other.getByLabel("Key").waitFor();
  await other.close();

  await submit(page, "Sign out");
  await page.getByLabel("Key").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

test("a wrong key is refused, and a read key can only look", async (t) => {
  const page = await visit(t, `${url}/console#key=wrong-key-0123456789`);
  await shows(alertIn(page, "#sign-in"), "The service doesn't know that key.");
  await submit(page, "Sign in", { Key: "ключ" });
  await shows(alertIn(page, "#sign-in"), "The service doesn't know that key.");
  await submit(page, "Sign in", { Key: setting("READ_KEY") });
  await submit(page, "Look up", { SKU: "mug-blue" });
  await shows(page.locator("#on-hand"), "250");
  await submit(page, "Start the sale");
  await shows(alertIn(page, "#stock"), /403 forbidden/);
});

test("users' text stays text", async (t) => {
  const id = encodeURIComponent(MARKUP);
  await api("PUT", `/v1/stock/${id}`, { on_hand: 1 });
  await api("POST", `/v1/stock/${id}/adjustments`, { delta: 1, reason: MARKUP });
  const page = await openConsole(t);
  await submit(page, "New demo product");
  await submit(page, "Save", { Name: MARKUP });
  await shows(page.locator("#served-name"), MARKUP);
  await submit(page, "Look up", { SKU: MARKUP });
  await shows(page.locator("#movements td").nth(1), `adjusted · ${MARKUP}`);
  assert.equal(await page.locator("main img").count(), 0);
  await submit(page, "Look up", { SKU: ".." });
  await shows(alertIn(page, "#stock"), "An identifier can't be . or ..");
});

test("the page's policy keeps it to its own origin", async () => {
  const policy = (await fetch(`${url}/console`)).headers.get("Content-Security-Policy") ?? "";
  assert.match(policy, /default-src 'none'/);
  assert.deepEqual(
    new Set(policy.match(/(?<= )[^ ;]+(?=;|$)/g)),
    new Set(["'none'", "'self'", "'script'"]),
  );
});

test("every panel works by keyboard alone", async (t) => {
  const page = await visit(t, `${url}/console`);
  const focused = page.locator(":focus-visible");
  /** Tabs on to a control, types there, and presses Enter. */
  const use = async (/** @type {string} */ control, text = "") => {
    await page.locator(control).waitFor();
    for (let tabs = 0; !(await focused.and(page.locator(control)).count()); tabs++) {
      assert.ok(tabs < 30, `Tab never reaches ${control}`);
      await page.keyboard.press("Tab");
    }
    assert.equal(await focused.evaluate((it) => getComputedStyle(it).outlineStyle), "solid");
    await page.keyboard.type(text);
    await page.keyboard.press("Enter");
  };
  await use("#key", key);
  await use("#audit button");
  await shows(page.locator("#audit-verdict"), "In order");
  await shows(focused, "Audit a sample");
  await use("#sale-buyers", "3");
  await shows(page.locator("#available"), "397");
  await use("#item", "mug");
  await shows(page.locator("#likes-live"), "1");
  await use("#product-id", "mug");
  await use("#product-name", "Green mug");
  await shows(page.locator("#served-name"), "Green mug");
});

test("nothing overflows a small phone, however long the names", async (t) => {
  const long = "W".repeat(128);
  await api("PUT", `/v1/stock/${long}`, { on_hand: Number.MAX_SAFE_INTEGER });
  await api("POST", `/v1/stock/${long}/deductions`, { quantity: 1, id: long });
  await api("PUT", `/v1/products/${long}`, { name: long, price_minor: 1, currency: "JPY" });
  const page = await openConsole(t, { viewport: { width: 320, height: 640 }, hasTouch: true });
  await submit(page, "Look up", { SKU: long });
  await submit(page, "Open", { Product: long });
  await shows(page.locator("#served-name"), long);
  await shows(page.locator("#movements"), /WWW/);
  const overflowing = await page
    .locator("html, .bar, .card")
    .evaluateAll((boxes) =>
      boxes
        .filter((box) => box.scrollWidth > box.clientWidth)
        .map((box) => box.outerHTML.slice(0, 80)),
    );
  assert.deepEqual(overflowing, []);
});
