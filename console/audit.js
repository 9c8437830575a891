// The last audit, whoever ran it, and a button that runs one.

import { call } from "./api.js";
import { byId, counted, moment, onSubmit, show, tableRow, whole } from "./page.js";

/** @import { Schemas } from "./api.js" */
/** @import { Metrics } from "./metrics.js" */

const SAMPLE = 1000;
/** Audits take turns, so this one may have to wait for a full one. */
const TIMEOUT_MS = 120_000;

/**
 * @param {Date} at
 * @param {number} checked
 * @param {number} mismatches
 */
function showAudit(at, checked, mismatches) {
  if (mismatches === 0) show("audit-verdict", "In order", "good");
  else show("audit-verdict", counted(mismatches, "mismatch", "mismatches"), "bad");
  show("audit-detail", `${whole(checked)} checked, ${moment(at)}`);
}

/** @param {Metrics} metrics */
export function showLastAudit(metrics) {
  const seconds = metrics.gauge("last_audit_timestamp_seconds");
  if (!seconds) return;
  const at = new Date(seconds * 1000);
  showAudit(at, metrics.gauge("last_audit_checked"), metrics.gauge("last_audit_mismatches"));
}

onSubmit("audit", async () => {
  const options = { body: { sample: SAMPLE }, timeoutMs: TIMEOUT_MS };
  /** @type {Schemas["Report"]} */
  const report = await (await call("POST", "v1/audits", options)).json();
  showAudit(new Date(), report.checked, report.mismatch_count);
  const rows = report.mismatches.map(({ kind, subject, detail }) =>
    tableRow([kind, subject, detail]),
  );
  byId("mismatch-rows").replaceChildren(...rows);
  byId("mismatches").hidden = rows.length === 0;
});
