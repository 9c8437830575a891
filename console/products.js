// Editing a product, and seeing which layer serves each read of it.

import { call, Failure, path } from "./api.js";
import { demoId } from "./demo.js";
import { byId, counted, input, onSubmit, show } from "./page.js";

/** @import { Schemas } from "./api.js" */

/** By the end of the `Cache-Status` header. */
const SOURCES = [
  { status: "detail=memory", layer: "memory", story: "Served from this instance's memory." },
  { status: "detail=redis", layer: "redis", story: "Served from Redis." },
  { status: "fwd=miss", layer: "mysql", story: "Served from MySQL, which filled the cache." },
  { status: "collapsed", layer: "mysql", story: "Served from MySQL, by another reader's load." },
  {
    status: "fwd=bypass",
    layer: "mysql",
    story: "Served from MySQL: the cache isn't trusted now.",
  },
];

/** The product in the form, as it was when the form was filled. */
let editing = { target: "", etag: "", name: "" };
/** @type {Record<string, number>} */
let reads = {};

/** @param {Schemas["Product"]} product */
function price({ price_minor, currency }) {
  // SQL may have put anything there, and `Intl` throws on what isn't a currency code.
  if (!/^[A-Z]{3}$/.test(currency)) return `${price_minor} ${currency}`;
  const format = new Intl.NumberFormat("en", { style: "currency", currency });
  return format.format(price_minor / 10 ** (format.resolvedOptions().maximumFractionDigits ?? 2));
}

/** @param {string} target */
async function readProduct(target) {
  const response = await call("GET", target);
  /** @type {Schemas["Product"]} */
  const product = await response.json();
  const status = response.headers.get("Cache-Status") ?? "";
  const source = SOURCES.find((source) => status.endsWith(source.status));
  show("served-name", product.name);
  show("served-detail", `${product.id} · ${price(product)} · version ${product.version}`);
  show("served-by", source?.story ?? `Cache-Status: ${status}`);
  if (source) reads[source.layer] = (reads[source.layer] ?? 0) + 1;
  for (const layer of ["memory", "redis", "mysql"]) {
    byId(`layer-${layer}`).ariaCurrent = `${layer === source?.layer}`;
    show(`reads-${layer}`, counted(reads[layer] ?? 0, "read"));
  }
  return { product, etag: response.headers.get("ETag") ?? "" };
}

/** @param {string} target */
async function fillForm(target) {
  const { product, etag } = await readProduct(target);
  input("product-id").value = product.id;
  input("product-name").value = product.name;
  input("product-price").valueAsNumber = product.price_minor;
  editing = { target, etag, name: input("product-name").value };
  byId("product").hidden = false;
}

/** @param {string} id */
async function open(id) {
  byId("product").hidden = true;
  reads = {};
  await fillForm(path`v1/products/${id}`);
}

onSubmit("open-product", () => open(input("product-id").value.trim()));

onSubmit("new-product", async () => {
  const id = demoId();
  const body = { name: "Enamel camping mug", price_minor: 1450, currency: "EUR" };
  await call("PUT", path`v1/products/${id}`, { body, headers: { "If-None-Match": "*" } });
  await open(id);
});

onSubmit("read-product", async () => {
  await readProduct(editing.target);
});

onSubmit("edit-product", async () => {
  const { target, etag } = editing;
  const name = input("product-name").value;
  // A field drops a name's line breaks, so a name that wasn't edited isn't sent back.
  const body = {
    price_minor: input("product-price").valueAsNumber,
    ...(name !== editing.name && { name }),
  };
  await call("PATCH", target, { body, headers: { "If-Match": etag } }).catch((error) => {
    if (error.code !== "precondition_failed") throw error;
    throw new Failure("Not saved: someone else has changed this product. Open it again.");
  });
  await fillForm(target);
});
