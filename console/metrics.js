// One reading of `/metrics`.

import { call } from "./api.js";

export class Metrics {
  takenMs = performance.now();
  #samples;

  static async read() {
    return new Metrics(await (await call("GET", "metrics")).text());
  }

  /** @param {string} text In Prometheus's text format. */
  constructor(text) {
    this.#samples = Array.from(
      text.matchAll(/^stockade_(\w+)(\{.*\})? (\S+)$/gm),
      ([, name, labels = "", value]) => ({ name, labels, value: Number(value) }),
    );
  }

  /** NaN if the service has not reported it. */
  gauge(/** @type {string} */ name) {
    return this.#samples.find((sample) => sample.name === name)?.value ?? Number.NaN;
  }

  /**
   * How far the counters with matching labels have risen. NaN across a restart.
   * @param {Metrics} earlier
   * @param {string} name
   */
  riseSince(earlier, name, labels = /^/) {
    const total = (/** @type {Metrics} */ reading) =>
      reading.#samples
        .filter((sample) => sample.name === name && labels.test(sample.labels))
        .reduce((sum, sample) => sum + sample.value, 0);
    const rise = total(this) - total(earlier);
    return rise < 0 ? Number.NaN : rise;
  }
}
