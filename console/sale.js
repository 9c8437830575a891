// A flash sale, on a SKU that it makes for itself.

import { call, Failure, path, read } from "./api.js";
import { Chart } from "./chart.js";
import { demoId, runCrowd } from "./demo.js";
import { lookUp } from "./levels.js";
import { counted, input, onSubmit, show, showError, whole } from "./page.js";

/** @import { Schemas } from "./api.js" */

const chart = new Chart("sale-chart", { stretch: true });

onSubmit("sale", async () => {
  const units = input("sale-units").valueAsNumber;
  const buyers = input("sale-buyers").valueAsNumber;
  const sku = demoId();
  const level = path`v1/stock/${sku}`;
  // With no `force` this can only create, so the crowd never meets a SKU that was there before.
  await call("PUT", level, { body: { on_hand: units } });

  let wins = 0;
  let refusals = 0;
  const buy = async (/** @type {number} */ buyer) => {
    try {
      await call("POST", `${level}/deductions`, { body: { quantity: 1, id: `${sku}-${buyer}` } });
      wins++;
    } catch (error) {
      if (!(error instanceof Failure && error.code === "insufficient_stock")) throw error;
      refusals++;
    }
  };
  const sample = async () => {
    /** @type {Schemas["Level"]} */
    const { available } = await read(level);
    chart.add(available, wins, refusals);
    return available;
  };

  chart.clear();
  show("sale-verdict", `On sale: ${sku}`);
  await runCrowd(buyers, buy, sample).catch((error) => {
    show("sale-verdict", `The sale of ${sku} stopped early.`, "warning");
    throw error;
  });
  const left = await sample();
  const outcome = `${counted(wins, "win")} and ${whole(left)} left, of ${counted(units, "unit")}`;
  if (wins + left === units) show("sale-verdict", `${outcome}: nothing oversold.`, "good");
  else show("sale-verdict", `${outcome}: the figures don't add up.`, "bad");
  showError("lookup");
  await lookUp(sku);
});
