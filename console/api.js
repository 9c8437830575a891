// Calls to the public API. Each failure becomes a `Failure` that can be shown as it is.

import { currentKey } from "./key.js";

/** @typedef {import("stockade-openapi").components["schemas"]} Schemas */

/** Taken from this file's own address, so that the console also works behind a path prefix. */
const ROOT = new URL("../", import.meta.url);
const TIMEOUT_MS = 15_000;

/** Fires `unauthorized` when the service refuses the key. */
export const service = new EventTarget();

export class Failure extends Error {
  /**
   * @param {string} message
   * @param {Schemas["Code"]} [code]
   */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/**
 * A template tag that keeps each identifier inside its own path segment.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} ids
 */
export function path(parts, ...ids) {
  // A browser resolves these however they are encoded, and would call another route.
  if (ids.some((id) => id === "." || id === "..")) {
    throw new Failure("An identifier can't be . or ..");
  }
  return String.raw(parts, ...ids.map(encodeURIComponent));
}

/**
 * @param {string} method
 * @param {string} target
 * @param {{body?: object, headers?: Record<string, string>, timeoutMs?: number}} [options]
 */
export async function call(method, target, { body, headers, timeoutMs = TIMEOUT_MS } = {}) {
  const response = await fetch(new URL(target, ROOT), {
    method,
    headers: { Authorization: `Bearer ${currentKey()}`, ...headers },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(timeoutMs),
  }).catch(() => {
    throw new Failure("The service can't be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) service.dispatchEvent(new Event("unauthorized"));
  throw await failureOf(response);
}

export const read = async (/** @type {string} */ target) => (await call("GET", target)).json();

/** @param {Response} response */
async function failureOf(response) {
  // A proxy's error page, or `/readyz` while draining, is no problem document.
  /** @type {Partial<Schemas["Problem"]>} */
  const { code, detail = "the service is not available" } = await response.json().catch(() => ({}));
  const sentence = detail.charAt(0).toUpperCase() + detail.slice(1);
  return new Failure(`${sentence} (${[response.status, code].join(" ").trim()})`, code);
}
