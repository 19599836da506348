// The log's box. It draws itself, at a pace that leaves the page responsive.

import { h } from "../dom.js";
import { Follower } from "./follower.js";

const SHORTEST_PAUSE_MS = 200;
const REST_FACTOR = 5;
const NEAR_THE_END_PIXELS = 30;

let shown = null;
let timer = null;
let pause = 0;

const part = (selector) => document.querySelector(`.log ${selector}`);

function isBeingRead(box) {
  const selection = getSelection();
  const isScrolledUp = box.scrollHeight - box.scrollTop - box.clientHeight > NEAR_THE_END_PIXELS;
  return isScrolledUp || (!selection.isCollapsed && box.contains(selection.anchorNode));
}

function draw() {
  timer = null;
  if (!shown) return;
  const [{ box, follower }, started] = [shown, performance.now()];
  const { text, isPartial } = follower.tail.shown;
  const isHeld = text !== shown.text && isBeingRead(box);
  if (text !== shown.text && !isHeld) {
    box.textContent = shown.text = text;
    box.scrollTop = box.scrollHeight;
  }
  const notes = [follower.status, isPartial && "only its end is shown", isHeld && "there is more: scroll to the end"];
  const status = notes.filter(Boolean).join(" · ");
  if (part("p")?.textContent !== status) part("p")?.replaceChildren(status);
  pause = Math.max(SHORTEST_PAUSE_MS, REST_FACTOR * (performance.now() - started));
  if (isHeld) drawSoon();
}

function drawSoon() {
  timer ??= setTimeout(draw, pause);
}

export const logBox = () =>
  h(
    "div.log",
    { "data-key": "log", "data-unmanaged": true },
    h("pre", { tabindex: 0, role: "region", "aria-label": "The log's text" }),
    h("p.muted", { role: "status" }),
  );

export function closeLog() {
  shown?.follower.stop();
  shown = null;
}

/** It goes on with the log that it has, if that is the same. `uid` tells a name's holders apart. */
export function showLog(uid, path, parameters) {
  const [box, key] = [part("pre"), JSON.stringify([uid, parameters])];
  if (shown?.key === key && shown.box === box) return;
  closeLog();
  if (document.hidden) return;
  box.textContent = "";
  shown = { key, box, text: "", follower: new Follower(path, parameters, drawSoon) };
  drawSoon();
}

// A browser opens only six connections to a server, for all of its tabs.
document.addEventListener("visibilitychange", () => document.hidden && !shown?.follower.isOver && closeLog());
