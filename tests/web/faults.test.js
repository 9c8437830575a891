// The console says what is wrong. At URL, the SKU `broken` has been tampered with in SQL.

import { test } from "node:test";
import { key, setting, shows, visit } from "./browser.js";
import { alertIn, openConsole, submit } from "./console.js";

test("an audit's mismatches are listed", async (t) => {
  const page = await openConsole(t);
  await submit(page, "Audit a sample");
  await shows(page.locator("#audit-verdict"), /^\d mismatch/);
  await shows(page.locator("#mismatch-rows"), /stock_reservations\s.*broken/);
});

test("a store that is down is named, and so is each 503", async (t) => {
  const page = await visit(t, `${setting("URL_WITHOUT_MYSQL")}/console#key=${key}`);
  await submit(page, "Start the sale");
  await shows(alertIn(page, "#stock"), /503/);
  await shows(page.locator("#condition"), "Degraded");
  await shows(page.locator("#outage"), /MySQL is down/);
});

test("a service that can't be reached stops a sale, and is tried again", async (t) => {
  const page = await openConsole(t);
  await submit(page, "Start the sale", { Buyers: "5000" });
  await shows(page.locator("#sale-wins"), /^[1-9]/);
  await page.context().setOffline(true);
  await shows(page.locator("#sale-verdict"), /stopped early/);
  await shows(alertIn(page, "#stock"), "The service can't be reached.");
  await shows(page.locator("#condition"), "Offline");
  await shows(page.locator("#outage"), "The service can't be reached. Trying again.");
  await page.context().setOffline(false);
  await shows(page.locator("#condition"), "Healthy");
});
