// A mixed shop load, for any deployment:
//
//   k6 run -e URL=http://127.0.0.1:8080 -e KEY=... lab/k6/shop.js
//
// Optional: RATE (visits a second, 200), DURATION (30s), PRODUCTS (100) and P95_MS (100).
// Everything that it touches is named `k6-<run>-…`. It deletes its products at the end; its SKUs,
// reservations and counts stay, since the API deletes no history.

import { check, fail } from "k6";
import exec from "k6/execution";
import http from "k6/http";

const { URL: url, KEY: key, DURATION: duration = "30s" } = __ENV;
const rate = Number(__ENV.RATE ?? 200);
const products = Number(__ENV.PRODUCTS ?? 100);
const p95Ms = Number(__ENV.P95_MS ?? 100);
if (!url || !key) throw new Error("set URL and KEY: k6 run -e URL=... -e KEY=... lab/k6/shop.js");

const SHELF_UNITS = 1_000_000_000;
const SALE_UNITS = 50;

/** @param {string} exec @param {number} percent */
const scenario = (exec, percent) => ({
  exec,
  executor: "constant-arrival-rate",
  rate: Math.ceil(rate * percent),
  timeUnit: "100s",
  duration,
  preAllocatedVUs: Math.ceil((rate * percent) / 200),
  maxVUs: Math.ceil((rate * percent) / 50),
});

export const options = {
  setupTimeout: "10m",
  teardownTimeout: "10m",
  scenarios: {
    browse: scenario("browse", 69),
    like: scenario("like", 10),
    checkout: scenario("checkout", 10),
    flash_sale: scenario("flashSale", 10),
    reprice: scenario("reprice", 1),
  },
  thresholds: {
    checks: ["rate==1"],
    http_req_failed: ["rate==0"],
    "http_req_duration{scenario:browse}": [`p(95)<${p95Ms}`],
    "http_req_duration{scenario:checkout}": [`p(95)<${p95Ms}`],
    "http_req_duration{scenario:flash_sale}": [`p(95)<${p95Ms}`],
  },
};

/**
 * Makes a call and checks its status. Metrics go by route, not by each URL.
 * @param {string} route Such as `GET /v1/stock/{}`. Each `{}` takes the next of `ids`.
 * @param {string[]} ids
 * @param {{body?: object, expect?: number[]}} [options]
 */
function call(route, ids, { body, expect = [200] } = {}) {
  const [method = "", path] = ids.reduce((text, id) => text.replace("{}", id), route).split(" ");
  const response = http.request(method, `${url?.replace(/\/$/, "")}${path}`, JSON.stringify(body), {
    headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json" },
    tags: { name: route },
    responseCallback: http.expectedStatuses(...expect),
  });
  const ok = check(response, { [route]: ({ status }) => expect.includes(status) });
  if (!ok) fail(`${route}: ${response.status} ${response.body ?? response.error}`);
  return response;
}

/** A few products get most of the visits. Each has one SKU, of the same name. */
const popular = (/** @type {string} */ run) =>
  `${run}-${Math.floor(products * Math.random() ** 3)}`;

/** Serves as an order number and as a user, and no other visit has it. */
const visitor = (/** @type {string} */ run) =>
  `${run}-${exec.scenario.name}-${exec.scenario.iterationInTest}`;

export function setup() {
  const run = `k6-${Date.now().toString(36)}${Math.random().toString(36).slice(2, 6)}`;
  // With no `force`, these can only create.
  call("PUT /v1/stock/{}", [`${run}-sale`], { body: { on_hand: SALE_UNITS }, expect: [201] });
  for (let index = 0; index < products; index++) {
    const id = `${run}-${index}`;
    const product = { name: `Load test ${index}`, price_minor: 1000, currency: "EUR", skus: [id] };
    call("PUT /v1/stock/{}", [id], { body: { on_hand: SHELF_UNITS }, expect: [201] });
    call("PUT /v1/products/{}", [id], { body: product, expect: [201] });
  }
  return run;
}

/** @param {string} run */
export function browse(run) {
  const id = popular(run);
  call("GET /v1/products/{}", [id]);
  call("GET /v1/stock/{}", [id]);
  call("GET /v1/likes/{}", [id]);
  call("POST /v1/counters/{}/increments", [`${id}-views`]);
}

/** @param {string} run */
export function like(run) {
  const response = call("PUT /v1/likes/{}/users/{}", [popular(run), visitor(run)]);
  check(response, { "a like counts at once": (liked) => Number(liked.json("count")) > 0 });
}

/** One cart in five is abandoned. @param {string} run */
export function checkout(run) {
  const id = visitor(run);
  const lines = [popular(run), popular(run)].map((sku) => ({ sku, quantity: 1 }));
  call("POST /v1/reservations", [], { body: { id, user: id, lines }, expect: [201] });
  for (const step of Math.random() < 0.2 ? ["release"] : ["confirm", "fulfill"]) {
    call(`POST /v1/reservations/{}/${step}`, [id]);
  }
}

/** @param {string} run */
export function flashSale(run) {
  const sku = `${run}-sale`;
  const body = { quantity: 1, id: visitor(run) };
  const { status } = call("POST /v1/stock/{}/deductions", [sku], { body, expect: [201, 409] });
  if (status === 201) {
    call("POST /v1/counters/{}/increments", [`${sku}-wins`]);
  } else {
    const level = call("GET /v1/stock/{}", [sku]);
    check(level, { "only a sold-out SKU refuses": (level) => level.json("available") === 0 });
  }
}

/** @param {string} run */
export function reprice(run) {
  const id = popular(run);
  const body = { price_minor: 500 + Math.floor(Math.random() * 1000) };
  const written = Number(call("PATCH /v1/products/{}", [id], { body }).json("version"));
  check(written, { "an edit raises the version": (version) => version > 1 });
}

/** @param {string} run */
export function teardown(run) {
  const wins = Number(call("GET /v1/counters/{}", [`${run}-sale-wins`]).json("count"));
  const left = Number(call("GET /v1/stock/{}", [`${run}-sale`]).json("available"));
  check(wins, { "the sale's wins and units left add up": (wins) => wins + left === SALE_UNITS });
  for (let index = 0; index < products; index++) {
    call("DELETE /v1/products/{}", [`${run}-${index}`], { expect: [204] });
  }
}
