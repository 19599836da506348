// Loads and draws the page that the address names, and does so again while the tab is visible.
// A page has `load(context)`, `view(data, context)`, `title(context)` and perhaps `drawn(data, context)`.

import { Refusal, get, getView, setToken } from "./api.js";
import { bar } from "./bar.js";
import { rankProjects } from "./colours.js";
import { patch } from "./dom.js";
import { onKey } from "./keys.js";
import * as fleet from "./pages/fleet.js";
import { noFleet, notShown } from "./pages/notices.js";
import * as projects from "./pages/projects.js";
import * as queue from "./pages/queue.js";
import * as request from "./pages/request.js";
import { signIn } from "./pages/sign_in.js";
import { currentRoute } from "./route.js";
import { clock, now, setServerTime, tick } from "./time.js";

const PAGES = new Map(Object.entries({ queue, fleet, projects, request }));
const POLL_MS = 1500;
const LONGEST_POLL_MS = 15_000;
const [header, trouble, main] = ["bar", "trouble", "page"].map((id) => document.getElementById(id));

let locations = [];
let turn = 0;
let timer;
let shown = {};

async function load(route) {
  const answer = await get(["console", "locations"]);
  setServerTime(answer.now);
  locations = answer.locations;
  if (!locations.length) return { view: noFleet };
  const page = PAGES.get(route.page);
  if (!page) throw new Refusal(404, "the console has no such page");
  const location = route.location ?? locations[0];
  const context = { ...route, location, summary: await getView(location, "summary") };
  const data = await page.load(context);
  rankProjects(context.summary.projects);
  return {
    title: `${page.title(context)} · ${location}`,
    view: () => page.view(data, context),
    drawn: () => page.drawn?.(data, context),
  };
}

function useToken(token) {
  setToken(token);
  patch(main);
  refresh();
}

async function afterFailure(error) {
  if (error.status === 401) return { title: "Sign in", view: await signIn(useToken, refresh), needsToken: true };
  if (error.status < 500 && error.status !== 429) return { view: () => notShown(error) };
  const cause = error instanceof Refusal ? `sliceq is unavailable: ${error.message}` : "sliceq does not answer";
  return { problem: `${cause}. ${shown.at ? `This is how things stood at ${clock(shown.at)}. ` : ""}Trying again…` };
}

function draw(route, { title, view, drawn, problem, needsToken }) {
  const isLive = !problem && !needsToken;
  patch(header, bar({ ...route, locations: needsToken ? [] : locations, isLive, signOut: () => useToken(null) }));
  if (trouble.textContent !== (problem ?? "")) trouble.textContent = problem ?? "";
  if (problem) return;
  document.title = title ? `${title} · sliceq` : "sliceq";
  const place = `${route.page} ${route.parameters.name}`;
  if (shown.place && shown.place !== place) {
    patch(main);
    main.focus({ preventScroll: true });
  }
  patch(main, view());
  if (shown.place !== place || shown.pageNumber !== route.parameters.page) window.scrollTo(0, 0);
  shown = { place, pageNumber: route.parameters.page, at: now(), drawn };
  drawn?.();
  if (needsToken) main.querySelector("button[type=button], input").focus();
}

async function refresh() {
  clearTimeout(timer);
  const [mine, started, route] = [++turn, performance.now(), currentRoute()];
  const result = await load(route).catch(afterFailure);
  if (mine !== turn) return;
  // A server that is slow to answer is asked less often.
  const pause = Math.min(LONGEST_POLL_MS, Math.max(POLL_MS, 3 * (performance.now() - started)));
  if (!result.needsToken) timer = setTimeout(() => document.hidden || refresh(), pause);
  draw(route, result);
}

window.addEventListener("hashchange", refresh);
window.addEventListener("resize", () => shown.drawn?.());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => shown.drawn?.());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.addEventListener("keydown", onKey);
setInterval(() => trouble.textContent || tick(), 1000);
refresh();
