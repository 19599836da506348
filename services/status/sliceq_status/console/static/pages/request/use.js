// How busy each of a running request's chips is.

import { get } from "../../api.js";
import { inBackground } from "../../background.js";
import { h } from "../../dom.js";
import { card, hostLink, meter } from "../../parts.js";
import { span } from "../../time.js";
import { sentence } from "../../words.js";

const MEASURE_EVERY_MS = 5000;
const CHIPS_LISTED = 16;
const GIB = 2 ** 30;
const measured = inBackground(() => MEASURE_EVERY_MS);

export const loadUse = ({ name, uid, attempt, state, tasks }, { hasAgents, summary }) =>
  hasAgents &&
  summary?.chips > 0 &&
  state === "ACTIVE" &&
  !tasks &&
  measured(`${uid} ${attempt}`, null, () => get([...name.split("/"), "use"]));

function chipUse({ chip, utilization, memoryBytes }) {
  const percent = Math.round(100 * utilization);
  const figures = [utilization !== null && `${percent}%`, memoryBytes !== null && `${(memoryBytes / GIB).toFixed(1)} GiB`];
  return h(
    "li",
    h("div.heading", h("span.muted", `Chip ${chip}`), h("span", figures.filter(Boolean).join(" · ") || "not measured")),
    utilization !== null && meter(100, [[percent, "--host-available", "percent busy"]]),
  );
}

const hostUse = ({ host, rank, chips, busyCores, memoryBytes, idleSeconds, error }) =>
  h(
    "li",
    { "data-key": rank },
    h(
      "div.heading",
      hostLink(host),
      idleSeconds >= 60 && h("span.badge", { "data-state": "FULL" }, `Idle for ${span(1000 * idleSeconds)}`),
    ),
    error ? h("p.muted", `${sentence(error)}.`) : h("ul.use", chips.slice(0, CHIPS_LISTED).map(chipUse)),
    busyCores !== undefined && h("p", `${busyCores.toFixed(1)} cores busy · ${(memoryBytes / GIB).toFixed(1)} GiB`),
    chips?.length > CHIPS_LISTED && h("p.muted", `and ${chips.length - CHIPS_LISTED} more`),
  );

export function useCard({ value, error }) {
  const note = error ? `${sentence(error.message)}.` : "Asking its hosts…";
  return card("Chip use", value ? h("ul.items", value.hosts.map(hostUse)) : h("p.muted", note));
}
