// What each project uses, against its quota.

import { getView } from "../api.js";
import { projectColour, tierColour } from "../colours.js";
import { h } from "../dom.js";
import { meter, notice, pager, searchBox, swatch, table } from "../parts.js";
import { linkTo } from "../route.js";
import { count, isSet, number, ownerLimits, sentence } from "../words.js";

export const title = () => "Projects";
export const load = ({ location, parameters: { q, page } }) => getView(location, "projects", { q, page });

const fullBadge = (charged, quota) =>
  quota !== null &&
  charged >= quota && [" ", h("span.badge", { "data-state": "FULL" }, charged > quota ? "Over quota" : "At quota")];

const otherQuota = ({ group, charged, quota }) =>
  h("div.aside", `${group ? `Group ${group}` : "Spot"}: ${number(charged)} of ${number(quota)}`, fullBadge(charged, quota));

function quotaUse({ charged, quota, otherQuotas, perOwner, held, mayAsk }, poolChips) {
  if (!mayAsk) return h("span.error", `Not in the fleet file, so it may ask for no more. It has ${count(charged, "chip")}.`);
  const promised = charged - held["on-demand"];
  const parts = [
    [held["on-demand"], tierColour("on-demand"), "held"],
    [promised, "--kept", "kept for it"],
  ];
  const owners = perOwner && ownerLimits(isSet(perOwner.chips) ? [count(perOwner.chips, "chip")] : [], perOwner);
  const hasGroupQuota = otherQuotas.some((each) => each.group);
  const none = hasGroupQuota ? ", limited by its group" : otherQuotas.length || owners ? " on demand" : ", no quota";
  return h(
    "div.quota",
    meter(Math.max(quota ?? poolChips, charged), parts),
    h(
      "div",
      h("b", number(charged)),
      quota === null ? h("span.muted", none) : ` of ${number(quota)}`,
      promised > 0 && h("span.muted", ` (${number(promised)} kept for it)`),
      fullBadge(charged, quota),
      otherQuotas.map(otherQuota),
      owners && h("div.aside", sentence(owners)),
    ),
  );
}

function projectRow(row, poolChips) {
  const { project, pool } = row;
  const name = h("a.name", { href: linkTo("queue", { project, pool }) }, swatch(projectColour(project)), h("b", project));
  const amount = (chips) => h("td.number", chips ? number(chips) : h("span.muted", "–"));
  const waiting = `${count(row.waiting, "request")}, ${count(row.waitingChips, "chip")}`;
  return h(
    "tr",
    { "data-key": project },
    h("td.request", project === "*" ? h("span.muted", "Each other project") : name),
    h("td", quotaUse(row, poolChips)),
    amount(row.held.reserved),
    amount(row.held.spot),
    h(
      "td.number",
      row.waiting ? h("a", { href: linkTo("queue", { project, pool, show: "waiting" }) }, waiting) : h("span.muted", "–"),
    ),
    h("td.number", row.weight),
  );
}

function poolTable(pool, rows) {
  const numbers = ["Reserved", "Spot", "Waiting", "Weight"].map((label) => h("th.number", label));
  return h(
    "section.card.flush.projects",
    { "data-key": pool.name },
    h("div.heading", h("h2", pool.name), h("span.muted", count(pool.chips, "chip"))),
    table(
      ["Project", "On-demand chips", ...numbers],
      rows.map((row) => projectRow(row, pool.chips)),
    ),
  );
}

export function view(page, { parameters, summary }) {
  const tables = summary.pools.map((pool) => {
    const rows = page.rows.filter((row) => row.pool === pool.name);
    return rows.length > 0 && poolTable(pool, rows);
  });
  const rule =
    "Quota counts the chips that a project holds, and those kept for its waiting requests. " +
    "Work with no chips counts as its part of a host.";
  return [
    h("h1.unseen", "Projects"),
    h("div.toolbar", searchBox("Search by project or owner", "q", parameters.q), h("span.muted", rule)),
    page.total ? tables : notice(parameters.q ? "No project matches" : "No project has asked yet"),
    pager(page),
  ];
}
