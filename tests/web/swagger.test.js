import assert from "node:assert/strict";
import { test } from "node:test";
import { api, key, shows, url, visit } from "./browser.js";

test("Swagger UI runs an example with the key, also after a reload", async (t) => {
  const page = await visit(t, `${url}/docs/`);
  const operation = page.locator("#operations-Stock-deduct");
  const onHand = async () => (await api("GET", "/v1/stock/tshirt-red-m")).on_hand;
  const runExample = async () => {
    const before = await onHand();
    const closed = operation.locator(".opblock-summary-control[aria-expanded=false]");
    await operation.waitFor();
    if (await closed.count()) await closed.click();
    await operation.getByRole("button", { name: "Execute" }).click();
    await shows(operation.locator(".live-responses-table tbody .response-col_status"), "201");
    assert.ok((await onHand()) < before);
  };

  await page.getByRole("button", { name: "Authorize", exact: true }).click();
  const dialog = page.locator(".modal-ux");
  await dialog.getByRole("textbox").first().fill(key);
  await dialog.getByRole("button", { name: "Apply credentials" }).first().click();
  await dialog.getByRole("button", { name: "Close" }).first().click();
  await runExample();

  await page.goto("about:blank");
  await page.goto(`${url}/docs/`);
  await runExample();
});
