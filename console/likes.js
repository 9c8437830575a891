// An item's live count of likes, beside the one that MySQL has so far.

import { call, path, read } from "./api.js";
import { Chart } from "./chart.js";
import { demoId, runCrowd } from "./demo.js";
import { counted, input, onSubmit, show } from "./page.js";
import { poll } from "./polling.js";

/** @import { Schemas } from "./api.js" */

const CROWD = 500;
const ROUND_MS = 250;

const chart = new Chart("likes-chart", { stretch: true });

/** @type {{item: string, counts: string} | undefined} */
let watched;

/** @param {string} item */
async function readLikes(item) {
  /** @type {Schemas["Likes"]} */
  const { count, stored = Number.NaN } = await read(path`v1/likes/${item}?include=stored`);
  return { count, stored };
}

/** @param {string} item */
async function watch(item) {
  const { count, stored } = await readLikes(item);
  input("item").value = item;
  watched = { item, counts: "" };
  chart.clear();
  // With the sample after it, this makes a line.
  chart.add(count, stored);
  await sample();
}

async function sample() {
  const asked = watched;
  if (!asked) return;
  const { count, stored } = await readLikes(asked.item);
  if (asked !== watched) return;
  const behind = Math.abs(count - stored);
  if (behind === 0) show("likes-note", "MySQL has caught up.", "good");
  else show("likes-note", `MySQL is ${counted(behind, "like")} behind.`, "warning");
  // The chart stands still while the counts do, so that a burst stays in view.
  if (asked.counts !== `${count} ${stored}`) chart.add(count, stored);
  asked.counts = `${count} ${stored}`;
}

onSubmit("watch", () => watch(input("item").value.trim()));

onSubmit("crowd", async () => {
  const item = demoId();
  await watch(item);
  await runCrowd(CROWD, (fan) => call("PUT", path`v1/likes/${item}/users/fan-${fan}`), sample);
});

poll(ROUND_MS, () => sample().catch((error) => show("likes-note", error.message, "bad")));
