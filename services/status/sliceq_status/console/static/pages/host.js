// One host: where it is, who is on it, and the commands that take it out of service and back.

import { command } from "../commands.js";
import { h } from "../dom.js";
import { badge, facts, requestName } from "../parts.js";
import { clock } from "../time.js";
import { count, sum, withCause } from "../words.js";

const ACTIONS = [
  ["UP", "resume", "Put it back in service"],
  ["DRAINING", "drain", "Give it no more work"],
  ["DOWN", "down", "Mark it lost, with its work"],
];

const holder = (row) =>
  h(
    "li",
    { "data-key": row.name },
    requestName(row.name),
    h("div.muted", [count(row.chipsHere, "chip"), row.tier, row.owner, row.ends && `until ${clock(row.ends)}`].filter(Boolean).join(" · ")),
  );

export function hostCard(host, location) {
  const listed = (object, describe) => Object.entries(object).map(describe).join(", ");
  const actions = ACTIONS.filter(([state]) => state !== host.state);
  return h(
    "section.card.stack.host",
    h("div.heading", h("h2.mono", host.host), badge(host.state)),
    facts([
      ["Reason", withCause(host.reason, host.cause)],
      ["Place", `${host.block ? `block ${host.block}, ` : ""}rack ${host.rack}`],
      ["Attributes", listed(host.attributes, (pair) => pair.join("="))],
      ["Reserved", listed(host.reservations, ([name, project]) => `${name}, for ${project}`)],
      ["In use", `${sum(host.holders.map((row) => row.chipsHere))} of ${count(host.chips, "chip")}`],
      ["Kept for", host.kept.length > 0 && host.kept.map((row) => requestName(row.name))],
    ]),
    host.holders.length > 0 && h("ul.items", host.holders.map(holder)),
    actions.map(([, verb, label]) => command(label, "host", verb, host.host, `--location=${location}`)),
  );
}
