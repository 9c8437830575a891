// A shop's own page, on another origin, with a shopper token. Only SHOP_ORIGIN is allowed by CORS.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";
import { api, setting, shows, url, visit } from "./browser.js";

/** @import { TestContext } from "node:test" */
/** @import { Page } from "playwright-core" */

const token = setting("TOKEN");
const shopPort = Number(new URL(setting("SHOP_ORIGIN")).port);

const guide = readFileSync(new URL("../../docs/frontends.md", import.meta.url), "utf8");
const [, follow] = /```js\n(.*?)```/s.exec(guide) ?? assert.fail("the guide has no js block");

/** It follows the live stream with the very code that the guide gives. */
const STOREFRONT = `<!doctype html>
<p id="stock"></p><p id="likes"></p><p id="error"></p>
<script type="module">
${follow}
const show = (id, text) => { document.getElementById(id).textContent = text; };
follow("${url}/v1/live?sku=mug-blue&item=mug", "${token}", (name, data) => show(name, data.available ?? data.count))
  .catch((error) => show("error", error.message));
</script>`;

/**
 * @param {TestContext} test
 * @param {number} port
 */
async function openStorefront(test, port) {
  const server = createServer((_, response) => {
    response.writeHead(200, { "Content-Type": "text/html", Connection: "close" }).end(STOREFRONT);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  test.after(() => void server.close());
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  return visit(test, `http://127.0.0.1:${address.port}/`);
}

/**
 * Calls the service from the page, and gives back what the browser lets the page see.
 * @param {Page} page
 * @param {string} method
 * @param {string} path
 * @param {{body?: object, headers?: Record<string, string>}} [options]
 */
function callFrom(page, method, path, { body, headers } = {}) {
  const request = {
    method,
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json", ...headers },
    body: JSON.stringify(body),
  };
  return page.evaluate(
    async ({ target, request }) => {
      const response = await fetch(target, request);
      const headers = Object.fromEntries(response.headers);
      return { status: response.status, headers, body: await response.json() };
    },
    { target: url + path, request },
  );
}

test("a shopper holds, releases and likes, and the live stream shows each", async (t) => {
  const page = await openStorefront(t, shopPort);
  await shows(page.locator("#stock"), "244");
  await shows(page.locator("#likes"), "1");

  const cart = {
    body: { lines: [{ sku: "mug-blue", quantity: 4 }] },
    headers: { "Idempotency-Key": "cart-1" },
  };
  const hold = await callFrom(page, "POST", "/v1/reservations", cart);
  assert.deepEqual([hold.status, hold.body.user], [201, "grace"]);
  await shows(page.locator("#stock"), "240");
  const retry = await callFrom(page, "POST", "/v1/reservations", cart);
  assert.equal(retry.headers["idempotent-replayed"], "true");

  await callFrom(page, "POST", `/v1/reservations/${hold.body.id}/release`);
  await shows(page.locator("#stock"), "244");
  await callFrom(page, "PUT", "/v1/likes/mug/users/grace");
  await shows(page.locator("#likes"), "2");
  await api("POST", "/v1/stock/mug-blue/deductions", { quantity: 44 });
  await shows(page.locator("#stock"), "200");
});

test("the page can read the API's headers and refusals, but not the books", async (t) => {
  const page = await openStorefront(t, shopPort);
  const product = await callFrom(page, "GET", "/v1/products/tshirt-red");
  for (const name of ["etag", "cache-status", "x-request-id"])
    assert.ok(product.headers[name], name);
  assert.equal((await callFrom(page, "GET", "/v1/products/tshirt-red/page")).status, 200);
  const level = await callFrom(page, "GET", "/v1/stock/tshirt-red-m");
  assert.deepEqual(level.body, { sku: "tshirt-red-m", location: "default", available: 100 });

  const asAnother = await callFrom(page, "PUT", "/v1/likes/mug/users/ada");
  assert.equal(asAnother.body.code, "forbidden");
  const headers = { Authorization: "Bearer nonsense" };
  const stranger = await callFrom(page, "GET", "/v1/products/mug", { headers });
  assert.equal(stranger.body.code, "unauthorized");
});

test("a page on an origin that isn't listed can neither read nor write", async (t) => {
  const page = await openStorefront(t, 0);
  await shows(page.locator("#error"), "Failed to fetch");
  await assert.rejects(callFrom(page, "PUT", "/v1/likes/teapot/users/grace"), /Failed to fetch/);
  assert.equal((await api("GET", "/v1/likes/teapot")).count, 0);
});
