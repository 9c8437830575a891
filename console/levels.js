// A SKU's level and its history.

import { path, read } from "./api.js";
import { byId, input, moment, onSubmit, show, tableRow, whole } from "./page.js";

/** @import { Schemas } from "./api.js" */

const FIRST_ROWS = 4;
const MORE_ROWS = 20;

/** The next page of the history that is shown. */
let older = { target: "", query: new URLSearchParams() };

/** @param {Schemas["Movement"]} movement */
function movementRow(movement) {
  const { on_hand_delta, held_delta, confirmed_delta } = movement;
  const deltas = { "on hand": on_hand_delta, held: held_delta, confirmed: confirmed_delta };
  const changes = Object.entries(deltas)
    .filter(([, delta]) => delta !== 0)
    .map(([name, delta]) => `${delta > 0 ? "+" : "−"}${whole(Math.abs(delta))} ${name}`);
  return tableRow([
    moment(new Date(movement.at)),
    [movement.kind, movement.reason ?? movement.reservation].filter(Boolean).join(" · "),
    changes.join(", "),
    whole(movement.on_hand),
  ]);
}

/**
 * @param {string} target
 * @param {Schemas["List_Movement"]} page
 */
function addHistory(target, { items, next_cursor }) {
  byId("movements").append(...items.map(movementRow));
  byId("older").hidden = !next_cursor;
  const query = new URLSearchParams({ limit: `${MORE_ROWS}`, cursor: next_cursor ?? "" });
  older = { target, query };
}

/** @param {string} sku */
export async function lookUp(sku, location = "") {
  input("sku").value = sku;
  input("location").value = location;
  const place = location || "default";
  try {
    const history = path`v1/stock/${sku}/movements?location=${place}`;
    /** @type {[Required<Schemas["Level"]>, Schemas["List_Movement"]]} */
    const [level, page] = await Promise.all([
      read(path`v1/stock/${sku}?location=${place}`),
      read(`${history}&limit=${FIRST_ROWS}`),
    ]);
    show("available", whole(level.available));
    show("on-hand", whole(level.on_hand));
    show("held", whole(level.held));
    show("confirmed", whole(level.confirmed));
    byId("movements").replaceChildren();
    addHistory(history, page);
    byId("level").hidden = false;
  } catch (error) {
    // Another SKU's figures must not stay under this one's name.
    byId("level").hidden = true;
    throw error;
  }
}

onSubmit("lookup", () => lookUp(input("sku").value.trim(), input("location").value.trim()));

onSubmit("older", async () => {
  const asked = older;
  const page = await read(`${asked.target}&${asked.query}`);
  if (asked === older) addHistory(asked.target, page);
});
