// How full each pool is.

import { tierColour } from "../colours.js";
import { h } from "../dom.js";
import { meter, swatch } from "../parts.js";
import { since } from "../time.js";
import { TIERS, count, loadParts, number, sum } from "../words.js";

const ROUNDING_ERROR = 1e-9;

function poolCard(pool, href, isCurrent) {
  const parts = TIERS.map((tier) => [pool.used[tier], tierColour(tier), tier]);
  const { kept, short, reserved, unqueued, unavailable, free } = pool.unheld;
  parts.push(
    [pool.leftOnShared, "--left-on-shared", "left on shared chips"],
    [kept, "--kept", "kept"],
    [short, "--short", "short of cores or memory"],
    [reserved, "--host-reserved", "reserved and idle"],
    [unqueued, "--host-reserved", "in no open queue"],
    [unavailable, "--unavailable", "out of service"],
  );
  const key = ([amount, colour, label]) => amount > 0 && h("span", swatch(colour), `${number(amount)} ${label}`);
  const share = Math.floor((100 * sum(Object.values(pool.used))) / (pool.chips || 1) + ROUNDING_ERROR);
  const loads = loadParts(pool.load).map(([name, , , words]) => h("span", `${name}: ${words}`));
  const figure = (value, ...label) => h("div", h("strong", value), h("span.muted", label));
  return h(
    "a.card.pool",
    { href, "data-key": pool.name, "aria-current": isCurrent && "true" },
    h("div.heading", h("h2", pool.name), h("span.muted", `${count(pool.chips, "chip")} on ${count(pool.hosts, "host")}`)),
    h(
      "div.figures",
      figure(`${share}%`, "in use"),
      figure(number(free), "free"),
      figure(number(pool.waiting), "waiting", pool.waiting > 0 && [", up to ", since(pool.waitingSince)]),
    ),
    meter(pool.chips, parts),
    h("div.key", parts.map(key)),
    loads.length > 0 && h("div.key", loads),
  );
}

export const poolCards = (pools, current, linkOf) =>
  h(
    "nav.pools",
    { "aria-label": "Pools" },
    pools.map((pool) => poolCard(pool, linkOf(pool.name), pool.name === current)),
  );
