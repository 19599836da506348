// The queue: who waits and why, who runs and where.

import { getView } from "../api.js";
import { command } from "../commands.js";
import { h } from "../dom.js";
import { choice, notice, pager, searchBox, segments } from "../parts.js";
import { linkTo, linkWith } from "../route.js";
import { TIERS, count, number, sentence } from "../words.js";
import { poolCards } from "./pools.js";
import { queuesTable } from "./queues.js";
import { requestTable } from "./request_table.js";

const FILTERS = ["q", "project", "owner", "pool", "queue", "qos", "tier", "reason"];
const TABS = { current: "Current", waiting: "Queued", running: "Running", finished: "Finished", all: "All" };

export const title = () => "Queue";

/** With `own`, it has only that owner's requests. */
export async function load({ location, own, summary, parameters: { open, allQueues, ...parameters } }) {
  const filters = { ...parameters, owner: own ?? parameters.owner, location: null };
  const tasks = open && getView(location, "requests", { ...filters, array: open, sort: filters.sort ?? "index", page: null });
  const queues = !own && (summary.queues.length > 0 || summary.hasQos) && getView(location, "queues");
  const [page, ofTasks, ofQueues] = await Promise.all([getView(location, "requests", filters), tasks, queues]);
  return { ...page, tasks: ofTasks, queues: ofQueues };
}

function toolbar({ counts }, { parameters, summary }) {
  const current = parameters.reason ? "waiting" : (parameters.show ?? "current");
  const tab = ([show, label]) => [linkWith({ show, reason: null }), show === current, label, h("small", number(counts[show]))];
  return h(
    "div.toolbar",
    { "data-key": "toolbar" },
    segments("Show", Object.entries(TABS).map(tab)),
    searchBox("Search by name, owner or hosts", "q", parameters.q),
    choice("project", parameters.project, summary.projects.toSorted()),
    (summary.queues.length > 0 || parameters.queue) && choice("queue", parameters.queue, summary.queues),
    choice("tier", parameters.tier, TIERS),
  );
}

function chips({ reasons }, { parameters }) {
  const reasonChip = ([reason, total, words]) => {
    const isOn = parameters.reason === reason;
    const link = { href: linkWith({ reason: isOn ? null : reason }), "data-key": reason, "aria-current": isOn && "true" };
    return h("a.chip", link, sentence(words), h("small", number(total)));
  };
  const removable = (name) =>
    parameters[name] &&
    h("a.chip", { href: linkWith({ [name]: null }), "aria-current": "true" }, `${name}: ${parameters[name]} ×`);
  const showsWaiting = reasons.length > 0 && !["running", "finished"].includes(parameters.show);
  const all = [
    removable("pool"),
    removable("qos"),
    removable("owner"),
    showsWaiting && [h("span.muted", "Why they wait"), reasons.map(reasonChip)],
  ];
  return all.some(Boolean) && h("div.chips", { "data-key": "chips" }, all);
}

function nothing({ counts }, { page, parameters, location, summary, caller, own }) {
  const elsewhere =
    counts.all > 0 && h("a", { href: linkWith({ show: "all", reason: null }) }, `Show ${count(counts.all, "other request")}`);
  if (FILTERS.some((name) => parameters[name])) {
    const isRemoved = parameters.pool && !summary.pools.some((pool) => pool.name === parameters.pool);
    const everyone = own && h("a", { href: linkTo("queue", parameters) }, "Search everyone's requests");
    const title = isRemoved ? `There is no pool ${parameters.pool} here` : "No request matches";
    return notice(title, elsewhere, everyone, h("a", { href: linkTo(page) }, "Clear the filters"));
  }
  if (elsewhere) return notice("Nothing here just now", elsewhere);
  const { type, queue } = summary.firstTry;
  const what = [`--type=${type}`, ...(queue ? [`--queue=${queue}`] : [])];
  const project = caller.projects.find((each) => each !== "*") ?? summary.projects[0] ?? "default";
  const where = [`--project=${project}`, `--location=${location}`];
  return notice(
    own ? `You have no requests in ${location}` : "The queue is empty",
    h("p", "Requests appear here as soon as they are made."),
    own && h("a", { href: linkTo("queue") }, "See everyone's"),
    command("Ask for chips", "create", "first-try", ...what, "--for=10m", ...where),
  );
}

export function view(page, context) {
  const { pool, sort, open } = context.parameters;
  return [
    h("h1.unseen", context.own ? "Mine" : "Queue"),
    poolCards(context.summary.pools, pool, (name) => linkWith({ pool: name === pool ? null : name })),
    page.queues && queuesTable(page.queues, context.parameters),
    toolbar(page, context),
    chips(page, context),
    page.total ? requestTable(page.rows, { sort, open, tasks: page.tasks }) : nothing(page, context),
    pager(page),
  ];
}
