// A client generated from openapi/openapi.json completes a checkout.

import assert from "node:assert/strict";
import { test } from "node:test";
import createClient from "openapi-fetch";
import type { paths } from "stockade-openapi";

const api = createClient<paths>({
  baseUrl: process.env.URL,
  headers: { Authorization: `Bearer ${process.env.KEY}` },
});

async function stock(sku: string, on_hand: number) {
  const params = { path: { sku } };
  assert.ifError((await api.PUT("/v1/stock/{sku}", { params, body: { on_hand } })).error);
  return async () => (await api.GET("/v1/stock/{sku}", { params })).data;
}

test("a cart is held, confirmed and fulfilled", async () => {
  const sku = "mug/blue 33 cl";
  const level = await stock(sku, 10);

  const held = await api.POST("/v1/reservations", {
    params: { header: { "Idempotency-Key": "order-1" } },
    body: { lines: [{ sku, quantity: 3 }], user: "ada", hold_seconds: 600 },
  });
  assert.equal(held.data?.status, "held");
  assert.equal((await level())?.available, 7);

  const params = { path: { id: held.data.id } };
  const extended = await api.POST("/v1/reservations/{id}/extend", {
    params,
    body: { hold_seconds: 900 },
  });
  assert.equal(extended.data?.status, "held");
  const confirmed = await api.POST("/v1/reservations/{id}/confirm", { params });
  assert.equal(confirmed.data?.status, "confirmed");
  const fulfilled = await api.POST("/v1/reservations/{id}/fulfill", { params });
  assert.equal(fulfilled.data?.status, "fulfilled");
  const figures = { on_hand: 7, held: 0, confirmed: 0, available: 7 };
  assert.deepEqual(await level(), { sku, location: "default", ...figures });
});

test("a refusal is a typed problem", async () => {
  await stock("scarce", 1);
  const lines = [{ sku: "scarce", quantity: 2 }];
  const { error } = await api.POST("/v1/reservations", { body: { lines } });
  assert.equal(error?.code, "insufficient_stock");
  assert.equal(error.lines?.[0]?.available, 1);
});

test("a product goes in and comes back", async () => {
  const params = { path: { id: "mug" } };
  const attributes = { colour: "blue" };
  const body = { name: "Mug", price_minor: 1200, currency: "EUR", attributes };
  assert.ifError((await api.PUT("/v1/products/{id}", { params, body })).error);
  const { data } = await api.GET("/v1/products/{id}", { params });
  assert.deepEqual(data?.attributes, attributes);
});

test("the types refuse what the service does", async () => {
  // @ts-expect-error: a line needs a quantity
  const { error } = await api.POST("/v1/reservations", { body: { lines: [{ sku: "mug" }] } });
  assert.equal(error?.code, "invalid_request");
});
