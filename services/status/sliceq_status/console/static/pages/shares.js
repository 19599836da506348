// Each pool's tree of shares: who is entitled to what, who has used what, and who goes next.

import { get } from "../api.js";
import { inBackground } from "../background.js";
import { projectColour } from "../colours.js";
import { h } from "../dom.js";
import { meter, notice, requestName, searchBox, swatch, table } from "../parts.js";
import { linkTo } from "../route.js";
import { span } from "../time.js";
import { number, sentence } from "../words.js";

const ROWS_SHOWN = 200;
const REST_FACTOR = 20;
const trees = inBackground((took) => REST_FACTOR * took);

export const title = () => "Shares";
export const load = ({ location }) => trees(location, null, () => get(["locations", location, "shares"]));

const tenths = (value) => Math.round(10 * value) / 10;
const percent = (part, whole) => (whole ? Math.round((100 * part) / whole) : 0);

/** Each with its percentages among its siblings. Each tier is shared by itself, so tiers are never added. */
function compared(shares, tier) {
  const families = new Map();
  const familyOf = ({ kind, above }) => `${kind === "owner"} ${above.join("/")}`;
  for (const share of shares) {
    const { weights = 0, hours = 0 } = families.get(familyOf(share)) ?? {};
    families.set(familyOf(share), { weights: weights + share.weight, hours: hours + share.recentChipHours[tier] });
  }
  return shares.map((share) => {
    const { weights, hours } = families.get(familyOf(share));
    return { ...share, entitled: percent(share.weight, weights), used: percent(share.recentChipHours[tier], hours) };
  });
}

/** A match brings along all that is below it, and above. */
function matching(shares, text) {
  const pathOf = (share) => [...share.above, share.name];
  const found = shares.map(pathOf).filter((path) => path.some((name) => name.toLowerCase().includes(text)));
  const wanted = new Set(found.flatMap((path) => path.map((_, index) => path.slice(0, index + 1).join("/"))));
  return shares.filter((share) => wanted.has(pathOf(share).join("/")));
}

function shareName({ kind, name, above }, pool) {
  if (kind === "group") return [h("b", name), h("span.muted", " group")];
  if (kind === "project")
    return h("a.name", { href: linkTo("queue", { project: name, pool }) }, swatch(projectColour(name)), h("b", name));
  return name
    ? h("a.name", { href: linkTo("queue", { project: above.at(-1), owner: name, pool }) }, name)
    : h("span.muted", "no owner");
}

/** The tier of whoever is next; failing that, the one with the most use. */
function tierInPlay({ shares, nextTier }) {
  const most = (tier) => Math.max(0, ...shares.map((each) => each.use[tier]));
  return nextTier ?? ["on-demand", "spot", "reserved"].reduce((best, tier) => (most(tier) > most(best) ? tier : best));
}

const otherTiers = (byTier, shown) =>
  Object.entries(byTier).map(
    ([tier, value]) => tier !== shown && tenths(value) > 0 && h("div.aside", `${number(tenths(value))} ${tier}`),
  );

function shareRow(share, pool, tier) {
  const { above, weight, entitled, used, quota, charged, waiting, waitingForLimits, next, position } = share;
  const { held, use, recentChipHours } = share;
  const none = () => h("span.muted", "–");
  const keptBack = waitingForLimits > 0 && h("div.aside", `${number(waitingForLimits)} for a limit`);
  const parent = above.length > 0 && h("span.unseen", `, in ${above.at(-1)}`);
  const bar = meter(100, [[used, used > entitled ? "--kept" : "--tier-on-demand", "percent"]]);
  const among = (value, part) => h("span", number(value), h("span.muted", ` (${part}%)`));
  return h(
    "tr",
    { "data-key": [share.kind, ...above, share.name].join("/") },
    h("td.request", h("div.branch", { style: { "--depth": above.length } }, shareName(share, pool), parent)),
    h("td.number", among(weight, entitled)),
    h("td", h("div.recent", bar, among(tenths(recentChipHours[tier]), used)), otherTiers(recentChipHours, tier)),
    h("td.number", held[tier] ? number(held[tier]) : none(), otherTiers(held, tier)),
    h("td.number", number(tenths(use[tier])), otherTiers(use, tier)),
    h("td.number", quota === null ? none() : `${number(charged)} of ${number(quota)}`),
    h("td.number", waiting ? number(waiting) : none(), keptBack),
    h("td.request", next ? h("span", requestName(next), h("span.muted", ` #${number(position)}`)) : none()),
  );
}

function poolTree(tree, text) {
  const [{ pool, shares, next }, tier] = [tree, tierInPlay(tree)];
  const [rows, numeric] = [matching(compared(shares, tier), text), (label) => h("th.number", label)];
  const kept = tree.nextHasHosts ? ", since hosts are kept for it" : "";
  const noneNext = shares.some((each) => each.waiting) ? "All that waits is kept back by a limit" : "Nothing is in line";
  const headings = [
    "Share",
    numeric("Weight"),
    `Recent chip-hours, ${tier}`,
    numeric("Chips held"),
    numeric("Use"),
    numeric("Quota"),
    numeric("Waiting"),
    "Its next",
  ];
  return h(
    "section.card.flush.shares",
    { "data-key": pool },
    h("div.heading", h("h2", pool), h("span", next ? ["Next: ", requestName(next), kept] : h("span.muted", noneNext))),
    rows.length
      ? table(
          headings,
          rows.slice(0, ROWS_SHOWN).map((each) => shareRow(each, pool, tier)),
        )
      : h("p.muted", text ? "No share matches." : "No project has asked yet."),
    rows.length > ROWS_SHOWN && h("p.muted", `The first ${ROWS_SHOWN} of ${number(rows.length)}. Search finds the others.`),
  );
}

export function view({ value, error }, { parameters: { q = "" } }) {
  const heading = h("h1.unseen", "Shares");
  if (!value?.pools.length)
    return [heading, notice(value ? "This location has no pools" : error ? sentence(error.message) : "Working out the shares…")];
  const halfLife = 1000 * value.pools[0].usageHalfLifeSeconds;
  const memory = halfLife ? `Past use fades by half in ${span(halfLife)}.` : "Only what is held now counts.";
  const rule =
    "In each tier, the sibling with the least use goes first. Use is recent chip-hours, and a little for each chip " +
    `that it holds or that is kept for it, divided by its weight. Amber is more than its weight's part. ${memory}`;
  return [
    heading,
    h("div.toolbar", searchBox("Search groups, projects and owners", "q", q), h("span.muted", rule)),
    value.pools.map((each) => poolTree(each, q.toLowerCase())),
  ];
}
