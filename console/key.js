// The user's key, kept for this tab only.

const SLOT = "stockade-key";

export const currentKey = () => sessionStorage.getItem(SLOT);

export const keepKey = (/** @type {string} */ key) => sessionStorage.setItem(SLOT, key);

export const forgetKey = () => sessionStorage.removeItem(SLOT);

/** The key in a `#key=…` link, which this takes out of the address bar. */
export function takeKeyFromLink() {
  const [, key] = /^#key=(.+)/.exec(location.hash) ?? [];
  if (!key) return undefined;
  history.replaceState(null, "", location.pathname);
  // A `+` in a key is a plus, where a form's encoding would make it a space.
  return new URLSearchParams(`key=${key.replace(/[+&]/g, encodeURIComponent)}`).get("key") ?? key;
}
