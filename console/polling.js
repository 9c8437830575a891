// Asking again and again, but only for someone who is looking.

import { currentKey } from "./key.js";

export const pause = (/** @type {number} */ ms) => new Promise((done) => setTimeout(done, ms));

/**
 * Repeats `round` for the life of the page. Rounds never overlap, however slow the service is.
 * @param {number} pauseMs
 * @param {() => Promise<void>} round
 */
export async function poll(pauseMs, round) {
  for (;;) {
    if (currentKey() && !document.hidden) await round();
    await pause(pauseMs);
  }
}
