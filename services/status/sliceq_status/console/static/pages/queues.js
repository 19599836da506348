// Each queue and qos: its terms, and how much of its work runs and waits.

import { h } from "../dom.js";
import { hostsLink, table } from "../parts.js";
import { linkWith } from "../route.js";
import { since, span } from "../time.js";
import { count, isSet, number, ownerLimits } from "../words.js";

const SHOWN_AT_FIRST = 5;
const PROJECTS_NAMED = 6;

function limits({ tier, maxRunSeconds, maxHosts, maxCoresPerHost, perOwner }) {
  const chips = Object.entries(perOwner?.chips ?? {}).map(([pool, most]) => `${count(most, "chip")} of ${pool}`);
  return [
    tier && `${tier} work`,
    isSet(maxRunSeconds) && `runs up to ${span(1000 * maxRunSeconds)}`,
    isSet(maxHosts) && `up to ${count(maxHosts, "host")}`,
    isSet(maxCoresPerHost) && `${count(maxCoresPerHost, "core")} of a host in all`,
    perOwner && ownerLimits(chips, perOwner),
  ]
    .filter(Boolean)
    .join(" · ");
}

function openTo(projects) {
  if (!projects) return h("span.muted", "all projects");
  const more = projects.length - PROJECTS_NAMED;
  const named = `${projects.slice(0, PROJECTS_NAMED).join(", ")}${more > 0 ? ` and ${number(more)} more` : ""}`;
  return h("span", { title: projects.join(", ") }, projects.length ? `only ${named}` : "closed");
}

function queueRow(row, parameters) {
  const { kind, name } = row;
  const isCurrent = parameters[kind] === name;
  const link = { href: linkWith({ [kind]: isCurrent ? null : name }), "aria-current": isCurrent && "true" };
  const notes = [kind === "qos" && "qos", row.isDefault && "default"].filter(Boolean).join(", ");
  return h(
    "tr",
    { "data-key": `${kind} ${name}` },
    h("td.named", h("a.quiet", link, h("b", name)), notes && h("span.muted", ` ${notes}`)),
    h("td.wraps.labelled", kind === "queue" && (row.hosts ? hostsLink(row.hosts) : h("span.muted", "all"))),
    h("td.number.labelled", number(row.priority)),
    h("td.wraps", limits(row)),
    h("td.wraps", openTo(row.projects)),
    h("td.wraps.labelled", row.free?.map(([pool, chips]) => `${pool}: ${number(chips)}`).join(", ")),
    h("td.number.labelled", number(row.running)),
    h("td.number.labelled", number(row.waiting), row.waitingSince && h("span.muted", ", up to ", since(row.waitingSince))),
  );
}

export function queuesTable({ rows }, parameters) {
  const numeric = (label) => h("th.number", label);
  const headings = ["Queue", "Hosts", numeric("Priority"), "Limits", "Open to", "Free", numeric("Running"), numeric("Waiting")];
  const [isLong, showsAll] = [rows.length > SHOWN_AT_FIRST + 1, Boolean(parameters.allQueues)];
  const isShown = (row, index) => !isLong || showsAll || index < SHOWN_AT_FIRST || parameters[row.kind] === row.name;
  const toggle = { href: linkWith({ allQueues: showsAll ? null : "yes", page: parameters.page }) };
  return h(
    "section.card.flush.queues",
    { "data-key": "queues", "aria-label": "Queues" },
    table(
      headings,
      rows.filter(isShown).map((row) => queueRow(row, parameters)),
    ),
    isLong && h("p", h("a", toggle, showsAll ? "Show fewer" : `Show all ${number(rows.length)}`)),
  );
}
