// Each of the console's panels does what it shows.

import assert from "node:assert/strict";
import { test } from "node:test";
import { api, eventually, key, setting, shows, visit } from "./browser.js";
import { alertIn, openConsole, submit } from "./console.js";

const product = { name: "Teapot", price_minor: 3000, currency: "EUR" };

test("a level is shown with its whole history", async (t) => {
  const level = "/v1/stock/tea%2F%3F%26%23";
  await api("PUT", `${level}?location=a%26b`, { on_hand: 100 });
  for (let delta = 1; delta <= 30; delta++) {
    await api("POST", `${level}/adjustments?location=a%26b`, { delta });
  }
  const lines = [{ sku: "tea/?&#", location: "a&b", quantity: 5 }];
  await api("POST", "/v1/reservations", { id: "order-7", lines });

  const page = await openConsole(t);
  await submit(page, "Look up", { SKU: "tea/?&#", Location: "a&b" });
  await shows(page.locator("#level dl"), /Available\s560\sOn hand\s565\sHeld\s5\sConfirmed\s0/);
  const rows = page.locator("#movements tr");
  await shows(rows.first(), /held · order-7\s\+5 held\s565/);
  await submit(page, "Older movements");
  await submit(page, "Older movements");
  await shows(rows.last(), /set\s\+100 on hand\s100/);
  assert.equal(await rows.count(), 32);
  assert.ok(await page.getByText("Older movements").isHidden());

  await submit(page, "Look up", { SKU: "nothing" });
  await shows(alertIn(page, "#stock"), /404 unknown_sku/);
  assert.ok(await page.locator("#level").isHidden());
});

test("a flash sale sells each unit once, and writes only to a SKU of its own", async (t) => {
  const page = await openConsole(t);
  /** @type {Set<string | undefined>} */
  const written = new Set();
  page.on("request", (request) => {
    if (request.method() !== "GET") written.add(new URL(request.url()).pathname.split("/")[3]);
  });
  await submit(page, "Start the sale", { SKU: "mug-blue", Units: "20", Buyers: "65" });
  await shows(page.locator("#sale-verdict"), "20 wins and 0 left, of 20 units: nothing oversold.");
  await shows(page.locator("#sale-chart dl"), /Units left\s0\sWins\s20\sRefusals\s45/);
  await shows(page.locator("#on-hand"), "0");
  const sku = await page.getByLabel("SKU").inputValue();
  assert.match(sku, /^console-demo-/);
  assert.deepEqual([...written], [sku]);
  assert.equal((await api("GET", `/v1/stock/${sku}/movements`)).items.length, 21);
});

test("the stored count of likes trails the live one, and catches up", async (t) => {
  const page = await openConsole(t);
  await submit(page, "Watch", { Item: "tshirt-red" });
  await shows(page.locator("#likes-live"), "2");
  await api("PUT", "/v1/likes/tshirt-red/users/grace");
  await shows(page.locator("#likes-stored"), "3");

  const trailed = page.waitForFunction(() => {
    const figure = (/** @type {string} */ id) => Number(document.getElementById(id)?.textContent);
    return figure("likes-stored") < figure("likes-live");
  });
  await submit(page, "Send 500 likes");
  await trailed;
  await shows(page.locator("#likes-chart dl"), /Live\s500\sStored in MySQL\s500/);
  await shows(page.locator("#likes-note"), "MySQL has caught up.");
  assert.equal((await api("GET", "/v1/likes/tshirt-red")).count, 3);
});

for (const [name, layer] of Object.entries({ URL: /^Memory/, URL_WITHOUT_MEMORY: /^Redis/ })) {
  test(`an edit is read from MySQL, and then from the cache at ${name}`, async (t) => {
    await api("PUT", `/v1/products/${name}`, { ...product, description: "Kept" });
    const page = await visit(t, `${setting(name)}/console#key=${key}`);
    const serving = page.locator(".layers [aria-current=true]");
    await submit(page, "Open", { Product: name });
    await submit(page, "Save", { Name: "Kettle", "Price, minor units": "4550" });
    await shows(page.locator("#served-detail"), `${name} · €45.50 · version 2`);
    await shows(serving, /^MySQL/);
    await eventually(async () => {
      await submit(page, "Read again");
      assert.match(await serving.innerText(), layer);
    });
    const stored = await api("GET", `/v1/products/${name}`);
    assert.deepEqual([stored.name, stored.description], ["Kettle", "Kept"]);
  });
}

test("an edit doesn't overwrite someone else's", async (t) => {
  const page = await openConsole(t);
  await submit(page, "New demo product");
  await shows(page.locator("#served-detail"), /version 1/);
  const path = `/v1/products/${await page.locator("#product-id").inputValue()}`;
  await api("PATCH", path, { name: "Theirs" });
  await submit(page, "Save", { Name: "Mine" });
  await shows(alertIn(page, "#products"), /someone else has changed/);
  assert.equal((await api("GET", path)).name, "Theirs");
});

test("the health charts follow the traffic", async (t) => {
  const page = await openConsole(t);
  await shows(page.locator("#condition"), "Healthy");
  // The console's own scrapes are no traffic.
  await shows(page.locator("#throughput dd"), "0");
  await eventually(async () => {
    await api("GET", "/v1/products/mug");
    assert.match(await page.locator("#throughput dd").innerText(), /^[1-9]/);
    assert.equal(await page.locator("#hit-rate dd").innerText(), "100%");
  });
  for (const chart of ["#flush-lag", "#binlog-lag"]) {
    await shows(page.locator(`${chart} dd`), /^[\d.]+ m?s$/);
    assert.match(`${await page.locator(`${chart} .line`).getAttribute("d")}`, /^M\S+ \S+/);
  }
});

test("the last audit is shown, whoever ran it", async (t) => {
  const { checked } = await api("POST", "/v1/audits");
  const page = await openConsole(t);
  await shows(page.locator("#audit-verdict"), "In order");
  await shows(page.locator("#audit-detail"), new RegExp(`^${checked} checked`));
});
