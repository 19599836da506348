// The queue: who waits and why, who runs and where.

import { getView } from "../api.js";
import { command } from "../commands.js";
import { h } from "../dom.js";
import { badge, choice, notice, pager, requestName, searchBox, segments, table } from "../parts.js";
import { linkTo, linkWith } from "../route.js";
import { since, until } from "../time.js";
import { TIERS, count, inWords, number, reasonInWords, sentence } from "../words.js";
import { poolCards } from "./pools.js";

const FILTERS = ["q", "project", "owner", "pool", "tier", "reason"];

export const title = () => "Queue";
export const load = ({ location, parameters }) => getView(location, "requests", { ...parameters, location: null });

function whyOrWhere(row) {
  const hosts = row.hosts && h("span.mono", row.hosts);
  if (row.phase === "waiting") return [reasonInWords(row), hosts && h("span.muted", " · kept: ", hosts)];
  return [reasonInWords(row), row.reason && hosts && " · ", hosts];
}

function whatNext(row) {
  if (row.phase === "waiting") return row.expected && [h("span.muted", "starts "), until(row.expected)];
  return row.phase === "running" && row.ends && h("span.muted", "ends ", until(row.ends));
}

const requestRow = (row) =>
  h(
    "tr",
    { "data-key": row.name },
    h("td.number.muted.place", row.position && number(row.position)),
    h("td.request", requestName(row.name)),
    h("td.owner", row.owner && h("a.quiet", { href: linkWith({ owner: row.owner }), title: row.owner }, row.owner)),
    h("td.size", { title: count(row.chips, "chip") }, row.size),
    h("td.tier", row.tier),
    h("td.state", badge(row.state)),
    h("td.number.age", since(row.since)),
    h("td.why", { title: row.hosts }, whyOrWhere(row)),
    h("td.next", whatNext(row)),
  );

function headings(sort) {
  const sortable = (tag, label, first, second) => {
    const next = sort === first ? second : sort === second ? null : first;
    const order = [first, second].includes(sort) && (sort.startsWith("-") ? "descending" : "ascending");
    return h(tag, { "aria-sort": order }, h("a.quiet", { href: linkWith({ sort: next }) }, label));
  };
  return [
    h("th.number", { title: "Its place in its pool's queue" }, "#"),
    sortable("th", "Request", "name", "-name"),
    "Owner",
    sortable("th", "Size", "-chips", "chips"),
    "Tier",
    "State",
    sortable("th.number", "For", "-age", "age"),
    "Why or where",
    "Next",
  ];
}

function toolbar({ counts }, { parameters, summary }) {
  const current = parameters.reason ? "waiting" : (parameters.show ?? "current");
  const tab = ([show, total]) => [linkWith({ show, reason: null }), show === current, sentence(show), h("small", number(total))];
  return h(
    "div.toolbar",
    { "data-key": "toolbar" },
    segments("Show", ["current", "waiting", "running", "finished", "all"].map((show) => tab([show, counts[show]]))),
    searchBox("Search by name, owner or host", "q", parameters.q),
    choice("project", parameters.project, summary.projects.toSorted()),
    choice("tier", parameters.tier, TIERS),
  );
}

function chips({ reasons }, { parameters }) {
  const reasonChip = ([reason, total]) => {
    const isOn = parameters.reason === reason;
    const link = { href: linkWith({ reason: isOn ? null : reason }), "data-key": reason, "aria-current": isOn && "true" };
    return h("a.chip", link, inWords(reason), h("small", number(total)));
  };
  const removable = (name) =>
    parameters[name] && h("a.chip", { href: linkWith({ [name]: null }), "aria-current": "true" }, `${name}: ${parameters[name]} ×`);
  const showsWaiting = reasons.length > 0 && !["running", "finished"].includes(parameters.show);
  const all = [removable("pool"), removable("owner"), showsWaiting && [h("span.muted", "Why they wait"), reasons.map(reasonChip)]];
  return all.some(Boolean) && h("div.chips", { "data-key": "chips" }, all);
}

function nothing({ counts }, { parameters, location, summary }) {
  const elsewhere = counts.all > 0 && h("a", { href: linkWith({ show: "all", reason: null }) }, `Show ${count(counts.all, "other request")}`);
  if (FILTERS.some((name) => parameters[name])) {
    return notice("No request matches", elsewhere || h("a", { href: linkTo("queue") }, "Clear the filters"));
  }
  if (elsewhere) return notice("Nothing here just now", elsewhere);
  const type = `--type=${summary.pools[0]?.hostType}`;
  const where = [`--project=${summary.projects[0] ?? "default"}`, `--location=${location}`];
  return notice(
    "The queue is empty",
    h("p", "Requests appear here as soon as they are made."),
    command("Ask for chips", "create", "first-try", type, "--for=10m", ...where),
  );
}

export function view(page, context) {
  const { pool, sort } = context.parameters;
  return [
    h("h1.unseen", "Queue"),
    poolCards(context.summary.pools, pool, (name) => linkWith({ pool: name === pool ? null : name })),
    toolbar(page, context),
    chips(page, context),
    page.total ? h("section.card.flush.queue", table(headings(sort), page.rows.map(requestRow))) : nothing(page, context),
    pager(page),
  ];
}
