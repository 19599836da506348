// How full each pool is.

import { tierColour } from "../colours.js";
import { h } from "../dom.js";
import { meter, swatch } from "../parts.js";
import { since } from "../time.js";
import { TIERS, count, number, sum } from "../words.js";

function poolCard(pool, href, isCurrent) {
  const parts = TIERS.map((tier) => [pool.used[tier], tierColour(tier), tier]);
  const { kept, reserved, unavailable, free } = pool.unheld;
  parts.push(
    [kept, "--kept", "kept"],
    [reserved, "--host-reserved", "reserved and idle"],
    [unavailable, "--unavailable", "out of service"],
  );
  const key = ([amount, colour, label]) => amount > 0 && h("span", swatch(colour), `${number(amount)} ${label}`);
  const share = Math.floor((100 * sum(Object.values(pool.used))) / (pool.chips || 1));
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
  );
}

export const poolCards = (pools, current, linkOf) =>
  h(
    "nav.pools",
    { "aria-label": "Pools" },
    pools.map((pool) => poolCard(pool, linkOf(pool.name), pool.name === current)),
  );
