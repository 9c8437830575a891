// The Health panel's charts, and the service's condition in the page's header.

import { read } from "./api.js";
import { showLastAudit } from "./audit.js";
import { Chart } from "./chart.js";
import { Metrics } from "./metrics.js";
import { show, whole } from "./page.js";
import { poll } from "./polling.js";

/** @import { Schemas } from "./api.js" */

const ROUND_MS = 1000;
const slots = 60_000 / ROUND_MS;

/** @type {Record<string, string>} */
const EFFECTS = {
  mysql: "MySQL is down: stock calls and product writes fail.",
  redis: "Redis is down: everything goes on, more slowly.",
  counter_flush: "Changes to counts are piling up.",
  binlog: "The binlog is behind: product reads go around the cache.",
};

const duration = (/** @type {number} */ seconds) =>
  seconds < 1 ? `${whole(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
const percent = (/** @type {number} */ share) => `${whole(share * 100)}%`;

const throughput = new Chart("throughput", { slots });
const hitRate = new Chart("hit-rate", { slots, leastTop: 1, format: percent });
const flushLag = new Chart("flush-lag", { slots, leastTop: 0.2, format: duration });
const binlogLag = new Chart("binlog-lag", { slots, leastTop: 0.5, format: duration });

/** @type {Metrics | undefined} */
let previous;

/** @param {Metrics} metrics */
function chart(metrics) {
  const earlier = previous ?? metrics;
  previous = metrics;
  const calls = metrics.riseSince(earlier, "http_request_duration_seconds_count", /route="\/v1\//);
  throughput.add((calls * 1000) / (metrics.takenMs - earlier.takenMs));
  const hits = metrics.riseSince(earlier, "product_reads_total", /"(memory|redis)"/);
  hitRate.add(hits / metrics.riseSince(earlier, "product_reads_total"));
  flushLag.add(metrics.gauge("counter_flush_lag_seconds"));
  binlogLag.add(metrics.gauge("binlog_lag_seconds"));
}

/** @param {Schemas["Readiness"]} readiness */
function showCondition({ degraded }) {
  if (degraded.length === 0) show("condition", "Healthy", "good");
  else show("condition", "Degraded", "warning");
  show("outage", degraded.map((part) => EFFECTS[part] ?? `${part} is down.`).join(" "));
}

poll(ROUND_MS, async () => {
  try {
    const [metrics, readiness] = await Promise.all([Metrics.read(), read("readyz")]);
    chart(metrics);
    showLastAudit(metrics);
    showCondition(readiness);
  } catch (error) {
    for (const stale of [throughput, hitRate, flushLag, binlogLag]) stale.add(Number.NaN);
    show("condition", "Offline", "bad");
    show("outage", `${error instanceof Error ? error.message : error} Trying again.`);
  }
});
