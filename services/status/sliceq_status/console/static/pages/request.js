// One request: its forecast, explanation, timeline and commands.

import { Refusal, expecting, get, getView } from "../api.js";
import { command } from "../commands.js";
import { h } from "../dom.js";
import { badge, card, facts, notice } from "../parts.js";
import { linkTo, partsOf } from "../route.js";
import { clock, now, since, span, until } from "../time.js";
import { count, inWords, number, reasonInWords, sentence } from "../words.js";
import { explanation } from "./explanation.js";

const FRESH_FOR_MS = 30_000;
const PATIENCE_MS = 500;
let asked = {};

export const title = ({ parameters }) => partsOf(parameters.name).id;

export async function load({ location, parameters: { name = "" }, summary }) {
  if (!/^projects\/[^/]+\/locations\/[^/]+\/queuedResources\/[^/]+$/.test(name)) {
    throw new Refusal(404, "this address does not name a request");
  }
  const path = name.split("/");
  const [resource, listed] = await Promise.all([
    get(path).catch(expecting(403, 404)),
    getView(location, "request", { name }).catch(expecting(404)),
  ]);
  const row = listed instanceof Refusal ? {} : listed;
  if (resource.status === 404) return { isGone: true };
  if (resource.status === 403 || resource.redacted) return { isPrivate: true, row };
  return { resource, row, why: await explain(path, resource, summary.seq) };
}

/** An explanation is costly: it is asked for again only after a change, or once it has aged, and the page does not wait long. */
async function explain(path, { uid, state, seq }, locationSeq) {
  if (asked.uid !== uid) asked = { uid };
  const [mine, version] = [asked, `${seq} ${locationSeq} ${Math.floor(now() / FRESH_FOR_MS)}`];
  if (mine.version !== version && !mine.pending) {
    mine.pending = get([...path, "activities"], { groupBy: "diagnostic" }).then(
      (why) => Object.assign(mine, { version, why, error: null, pending: null }),
      (error) => Object.assign(mine, { error, pending: null }),
    );
  }
  await Promise.race([mine.pending, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS))]);
  if (mine.error) return { message: `no explanation is at hand: ${mine.error.message}` };
  return mine.why?.state === state ? mine.why : { message: "working out how it stands" };
}

const isOver = (state) => ["FAILED", "SUSPENDED", "DELETING"].includes(state);

function timeline({ history }) {
  const step = ({ state, time, reason, cause }, index) => {
    const next = history[index + 1];
    const stay = next && new Date(next.time) - new Date(time);
    return h(
      "li",
      { "data-state": state },
      h("span", h("b", inWords(state)), reason && ` · ${reasonInWords({ reason, cause })}`),
      h("span.muted", next ? stay >= 500 && span(stay) : !isOver(state) && [since(time), " so far"]),
      h("time.muted", { datetime: time, title: time }, clock(time)),
    );
  };
  return card("Timeline", h("ol.timeline", history.map(step)));
}

function details(resource, row) {
  const { runDuration, scheduling } = resource.queuedResource;
  const [limit, ends] = [runDuration?.maxRunDuration, resource.deadline ?? resource.endsAt];
  const { project } = partsOf(resource.name);
  const hostsLink = resource.placement.length > 0 && { href: linkTo("fleet", { host: resource.placement[0].host }) };
  return card(
    "Details",
    facts([
      ["Project", h("a", { href: linkTo("queue", { project }) }, project)],
      ["Owner", resource.owner && h("a", { href: linkTo("queue", { owner: resource.owner }) }, resource.owner)],
      ["Size", row.size && `${row.size} (${count(row.chips, "chip")})`],
      ["Tier", resource.tier],
      ["Priority", resource.priority !== 0 && String(resource.priority)],
      ["Hosts", hostsLink && row.hosts && h("a.mono", hostsLink, row.hosts)],
      ["Run limit", limit && span(1000 * parseFloat(limit))],
      ["Ends", ends && [until(ends), h("span.muted", ` (${clock(ends)})`)]],
      ["Constraint", scheduling?.placement && h("code", scheduling.placement)],
      ["Attempt", resource.attempt > 1 && String(resource.attempt)],
      ["Created", clock(resource.createTime)],
    ]),
  );
}

function commands({ name, state, placement }) {
  const holdsChips = placement.length > 0;
  const isWaiting = !holdsChips && !isOver(state);
  return card(
    "Commands",
    isWaiting && command("Explain it in a terminal", "why", name),
    isWaiting && command("Wait until it starts", "wait", name),
    !isOver(state) && command(holdsChips ? "Give the chips back" : "Leave the queue", "release", name),
    state === "ACTIVE" && command("Restart its nodes", "reset", name),
    holdsChips ? command("Stop it and delete its record", "delete", name, "--force") : command("Delete its record", "delete", name),
  );
}

const gone = (shortName) =>
  notice(
    "No such request",
    h("p", `${shortName} has no record: it was deleted, its record has expired, or it was never made.`),
    h("a", { href: linkTo("queue") }, "Go to the queue"),
  );

const inPublic = (shortName, row) =>
  notice(
    "This request is another project's",
    h("p", `Your token does not open the timeline or the explanation of ${shortName}. This much is shown to everyone:`),
    facts([
      ["State", row.state && badge(row.state)],
      ["Reason", reasonInWords(row)],
      ["Place", row.position && `${number(row.position)} in its pool's queue`],
      ["Owner", row.owner],
      ["Size", row.size && `${row.size}, ${row.tier}`],
      ["Hosts", row.hosts && h("span.mono", row.hosts)],
      ["Starts", row.expected && until(row.expected)],
      ["Ends", row.ends && until(row.ends)],
    ]),
  );

export function view({ isGone, isPrivate, resource, row, why }, { parameters }) {
  const { project, id } = partsOf(parameters.name);
  if (isGone) return gone(`${project}/${id}`);
  if (isPrivate) return inPublic(`${project}/${id}`, row);
  const story = () => card(isOver(resource.state) ? "What happened" : "Now", h("p.lead", `${sentence(why.message)}.`));
  return [
    h("div.title", h("h1", h("span.muted", `${project}/`), id), badge(resource.state)),
    h(
      "div.columns",
      h("div.stack", why.reason ? explanation(why) : story(), timeline(resource)),
      h("aside.stack", details(resource, row), commands(resource)),
    ),
  ];
}
