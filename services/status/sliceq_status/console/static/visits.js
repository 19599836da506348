// Remembers how each entry of the history was left, so that Back returns to that.

const left = new Map();
let current;

history.scrollRestoration = "manual";

function entry() {
  if (!history.state?.entry) history.replaceState({ entry: Math.random() }, "");
  return history.state.entry;
}

/** Before a drawing. If that is of another entry, it gives how this one was left: `{}` the first time. */
export function arrive() {
  const [before, after] = [current, entry()];
  if (before === after) return null;
  left.set(before, { top: scrollY, link: document.activeElement?.getAttribute("href") });
  current = after;
  return left.get(after) ?? {};
}

/** After the drawing. It overwrites even a field that is in use, unless what was typed there is still to be applied. */
export function restore(main, { top, link }) {
  for (const field of main.querySelectorAll("input")) if (!field.onblur) field.value = field.defaultValue;
  if (top === undefined) return;
  [...main.querySelectorAll("a[href]")].find((each) => each.getAttribute("href") === link)?.focus({ preventScroll: true });
  scrollTo(0, top);
}
