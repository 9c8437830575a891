// Signing in and out. Each panel sets itself up as it is imported.

import "./health.js";
import "./likes.js";
import "./products.js";
import "./sale.js";
import { Failure, service } from "./api.js";
import { currentKey, forgetKey, keepKey, takeKeyFromLink } from "./key.js";
import { Metrics } from "./metrics.js";
import { byId, input, onSubmit, showError } from "./page.js";

const WRONG_KEY = new Failure("The service doesn't know that key.");

/** @param {boolean} signedIn */
function showPanels(signedIn) {
  for (const part of document.querySelectorAll("[data-signed-in]")) {
    part.toggleAttribute("hidden", !signedIn);
  }
  byId("sign-in").hidden = signedIn;
  if (!signedIn) input("key").focus();
}

/** @param {unknown} [error] */
function askForKey(error) {
  forgetKey();
  showPanels(false);
  showError("sign-in", error);
}

/** @param {string} key */
async function signIn(key) {
  // `fetch` would refuse such a header, which looks the same as a service that is down.
  if (!/^[ -~]+$/.test(key)) return askForKey(WRONG_KEY);
  keepKey(key);
  try {
    await Metrics.read();
    input("key").value = "";
    showPanels(true);
  } catch (error) {
    askForKey(error instanceof Failure && error.code === "unauthorized" ? WRONG_KEY : error);
  }
}

function followLink() {
  const key = takeKeyFromLink();
  return key && signIn(key);
}

service.addEventListener("unauthorized", () => askForKey(WRONG_KEY));
addEventListener("hashchange", followLink);
onSubmit("sign-in", () => signIn(input("key").value.trim()));
byId("sign-out").addEventListener("click", () => {
  forgetKey();
  // A new page holds nothing that the key has read.
  location.reload();
});

if (!followLink()) showPanels(currentKey() !== null);
