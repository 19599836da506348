// The map as a control. It is one canvas, since an element for each of 16,384 hosts would be slow.

import { h } from "../dom.js";
import { replaceWith } from "../route.js";
import { chipsInWords, loadParts } from "../words.js";
import { hostAfterKey, hostAt, layOut } from "./geometry.js";
import { paint, sharesOf } from "./paint.js";

const HELP = "Map of the hosts. Up and down move by host, left and right by rack, page up and page down by block.";
const CHOOSING_PAUSE_MS = 120;

let painted = [];
let layout;
let chosen;
let choosing;

const part = (selector) => document.querySelector(`.map ${selector}`);

function place(element, properties) {
  for (const [name, pixels] of Object.entries(properties)) element.style[name] = `${pixels}px`;
}

function markChosen(host) {
  const [cursor, hasMoved] = [part(".cursor"), host?.name !== chosen?.name];
  chosen = host;
  cursor.hidden = !host;
  if (!host) return;
  place(cursor, { left: host.x, top: host.y, width: layout.scale.width, height: layout.scale.height });
  if (hasMoved) cursor.scrollIntoView({ block: "nearest" });
}

/** The cursor moves at once; the host's details are asked for when it rests. */
function choose(host) {
  markChosen(host);
  clearTimeout(choosing);
  choosing = setTimeout(() => {
    choosing = null;
    if (part("canvas")) replaceWith({ host: host?.name, pool: painted[1].pool });
  }, CHOOSING_PAUSE_MS);
}

function onkeydown(event) {
  const host = layout.hosts.length > 0 && hostAfterKey(layout, layout.hosts.indexOf(chosen), event.key);
  if (event.altKey || event.metaKey || (!host && event.key !== "Escape")) return;
  event.preventDefault();
  choose(host || undefined);
}

function onpointermove({ offsetX, offsetY }) {
  const [tip, host] = [part(".tip"), hostAt(layout, offsetX, offsetY)];
  tip.hidden = !host;
  if (!host) return;
  const { state, kept, reserved, drained, short } = host.look;
  const notes = [state !== "UP" && state.toLowerCase(), kept && "kept", reserved && "reserved", drained && `${drained} drained`].filter(Boolean);
  const holders = sharesOf(host.look).map(({ project, tier, chips }) => `${project}: ${chipsInWords(chips)}, ${tier}`);
  const lines = [
    [host.name, host.rack.name, ...notes].join(" · "),
    ...(holders.length ? holders : ["idle"]),
    ...loadParts(host.load ?? []).map(([name, , , words]) => `${name}: ${words}`),
    short > 0 && `${chipsInWords(short)} short of cores or memory`,
  ];
  tip.textContent = lines.filter(Boolean).join("\n");
  place(tip, { left: Math.max(0, Math.min(offsetX + 12, layout.width - tip.offsetWidth)), top: offsetY + 18 });
}

export function mapCanvas() {
  const onclick = ({ offsetX, offsetY }) => choose(hostAt(layout, offsetX, offsetY));
  const onpointerleave = () => (part(".tip").hidden = true);
  const handlers = { onclick, onkeydown, onpointermove, onpointerleave };
  return h(
    "div.map",
    { "data-key": "map", "data-unmanaged": true },
    h("canvas", { tabindex: 0, role: "application", "aria-label": HELP, ...handlers }),
    h("div.cursor", { hidden: true }),
    h("div.tip", { hidden: true }),
  );
}

/** Paints only if something that shows has changed. */
export function showMap(map, { colour, only, found, host }) {
  const canvas = part("canvas");
  const inputs = [canvas, map, canvas.clientWidth, devicePixelRatio, colour, only, found, getComputedStyle(canvas).color];
  if (inputs.some((input, index) => input !== painted[index])) {
    layout = layOut(map, canvas.clientWidth);
    paint(canvas, layout, { colour, only, found: found && new Set(found) });
    painted = inputs;
  }
  const name = choosing ? chosen?.name : host;
  markChosen(layout.hosts.find((each) => each.name === name));
}
