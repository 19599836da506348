// The map of a pool, beside its holds, its hosts that are out of service, and the chosen host.

import { Refusal, expecting, getView } from "../api.js";
import { h } from "../dom.js";
import { mapCanvas, showMap } from "../map/canvas.js";
import { legend } from "../map/legend.js";
import { badge, card, notice, requestName, searchBox, segments } from "../parts.js";
import { linkWith } from "../route.js";
import { until } from "../time.js";
import { withCause } from "../words.js";
import { hostCard } from "./host.js";
import { poolCards } from "./pools.js";

const HOSTS_ON_ONE_SCREEN = 64;

export const title = () => "Fleet";

export async function load({ location, parameters, summary }) {
  const host = parameters.host && (await getView(location, "host", { name: parameters.host }).catch(expecting(404)));
  const pool = host?.pool ?? parameters.pool ?? summary.pools[0]?.name;
  return { host, map: pool && (await getView(location, "map", { pool })) };
}

const keptItem = (row) =>
  h(
    "li",
    { "data-key": row.name },
    requestName(row.name),
    h("div.mono", row.hosts),
    h("div.muted", row.size, row.expected && [", starts ", until(row.expected)]),
  );

const outItem = (group) =>
  h(
    "li",
    h("div.heading", h("a.mono.ranges", { href: linkWith({ host: group.first }) }, group.hosts), badge(group.state)),
    h("div.muted", withCause(group.reason, group.cause)),
  );

function chosenHost(host, { location, parameters }) {
  if (host instanceof Refusal) return card("Host", h("p.muted", `No host here is named ${parameters.host}.`));
  return host ? hostCard(host, location) : card("Host", h("p.muted", "Click a host, or use the arrow keys on the map."));
}

export function view({ map, host }, context) {
  if (!map) return notice("This location has no pools");
  const { colour = "project", only, host: wanted } = context.parameters;
  const colouring = (by) => [linkWith({ colour: by, only: null }), by === colour, `By ${by}`];
  const controls = h("div.toolbar", segments("Colour", ["project", "tier"].map(colouring)), searchBox("Go to a host", "host", wanted));
  const lists = h(
    "div.pair",
    map.kept.length > 0 && card("Hosts are kept for", h("ul.items", map.kept.map(keptItem))),
    map.outOfService.length > 0 && card("Out of service", h("ul.items", map.outOfService.map(outItem))),
  );
  const isTall = context.summary.pools.find((pool) => pool.name === map.pool)?.hosts > HOSTS_ON_ONE_SCREEN;
  return [
    h("h1.unseen", "Fleet"),
    poolCards(context.summary.pools, map.pool, (pool) => linkWith({ pool, host: null })),
    h(
      "div.columns",
      h("div.stack", h("section.card.stack", controls, legend(map, colour, only), mapCanvas()), !isTall && lists),
      h("aside.stack", h("div", { "aria-live": "polite" }, chosenHost(host, context)), isTall && lists),
    ),
  ];
}

export function drawn({ map }, { parameters: { colour, only, host } }) {
  if (map) showMap(map, { colour, only, host });
}
