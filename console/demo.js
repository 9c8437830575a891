// What the demonstrations share: names that no real thing has, and a crowd.

import { pause } from "./polling.js";

/** A browser opens six connections to a host. The rest are left for the charts. */
const LANES = 4;
const CALLS_PER_SECOND = 250;
const SAMPLE_MS = 40;

export function demoId() {
  const bytes = crypto.getRandomValues(new Uint8Array(6));
  return `console-demo-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

/**
 * Runs `act` for each member of a crowd, at a pace that the eye can follow, and `sample` all the
 * while. The first failure stops both.
 * @param {number} size
 * @param {(member: number) => Promise<unknown>} act
 * @param {() => Promise<unknown>} sample
 */
export async function runCrowd(size, act, sample) {
  const started = performance.now();
  let sent = 0;
  const lane = async () => {
    while (sent < size) {
      const member = ++sent;
      await pause(started + (member * 1000) / CALLS_PER_SECOND - performance.now());
      await act(member);
    }
  };
  const watcher = async () => {
    while (sent < size) await Promise.all([sample(), pause(SAMPLE_MS)]);
  };
  const tasks = [watcher(), ...Array.from({ length: LANES }, lane)];
  try {
    await Promise.all(tasks);
  } finally {
    sent = size;
    await Promise.allSettled(tasks);
  }
}
