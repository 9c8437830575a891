// Reading and writing the page. Text only ever goes in as text.

/**
 * @template {Element} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [kind]
 * @returns {T}
 */
export function byId(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof (kind ?? HTMLElement))) throw new Error(`the page has no #${id}`);
  return /** @type {T} */ (/** @type {Element} */ (element));
}

export const input = (/** @type {string} */ id) => byId(id, HTMLInputElement);

export const whole = (/** @type {number} */ number) => Math.round(number).toLocaleString("en");

/**
 * @param {number} number
 * @param {string} one
 */
export const counted = (number, one, many = `${one}s`) =>
  `${whole(number)} ${number === 1 ? one : many}`;

/** The time alone if it is today's. */
export function moment(/** @type {Date} */ at) {
  const today = at.toDateString() === new Date().toDateString();
  return at.toLocaleString(undefined, {
    dateStyle: today ? undefined : "short",
    timeStyle: "medium",
  });
}

/**
 * @param {string} id
 * @param {string} text
 * @param {"good" | "warning" | "bad"} [tone]
 */
export function show(id, text, tone) {
  const element = byId(id);
  // A screen reader announces each write to a live region, changed or not.
  if (element.textContent !== text) element.textContent = text;
  element.dataset.tone = tone ?? "";
}

/** @param {string[]} cells */
export function tableRow(cells) {
  const row = document.createElement("tr");
  for (const text of cells) row.insertCell().textContent = text;
  return row;
}

/**
 * Shows an error in the card that holds an element, or clears it.
 * @param {string} id
 * @param {unknown} [error]
 */
export function showError(id, error) {
  const alert = byId(id).closest(".card")?.querySelector(".error");
  if (alert) alert.textContent = error instanceof Error ? error.message : "";
}

/**
 * Runs a form's action, one at a time, and shows its failure.
 * @param {string} id
 * @param {() => Promise<void>} action
 */
export function onSubmit(id, action) {
  const form = byId(id);
  const button = form.querySelector("button");
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    // `disabled` would take the keyboard's focus away.
    if (!button || button.ariaDisabled) return;
    button.ariaDisabled = "true";
    showError(id);
    await action().catch((error) => showError(id, error));
    button.ariaDisabled = null;
  });
}
