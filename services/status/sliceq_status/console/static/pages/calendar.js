// Maintenance windows and reservations on one timeline.

import { getView } from "../api.js";
import { projectColour } from "../colours.js";
import { h } from "../dom.js";
import { hostsLink, notice, requestName } from "../parts.js";
import { now } from "../time.js";
import { count, number } from "../words.js";
import { purpose, when } from "./periods.js";

const HOUR = 3_600_000;
const STEPS = [1, 3, 6, 12, 24, 48, 168, 336, 720, 2160, 8760].map((hours) => hours * HOUR);
const MOST_TICKS = 5;
const ROOM = 1.08;
const HOURS = new Intl.DateTimeFormat(undefined, { weekday: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DAYS = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const YEARS = new Intl.DateTimeFormat(undefined, { month: "short", year: "numeric" });

export const title = () => "Calendar";
export const load = ({ location }) => getView(location, "schedule");

/** From now to the last date. A reservation's end counts only if nothing else is planned, since it may be years off. */
function scaleOf({ maintenance, reservations }) {
  const start = now();
  const planned = [...maintenance.map((each) => each.until), ...reservations.map((each) => each.from)].filter(
    (time) => time > start,
  );
  const length =
    ROOM * Math.max(HOUR, ...(planned.length ? planned : reservations.map((each) => each.until)).map((time) => time - start));
  const step = STEPS.find((each) => length / each <= MOST_TICKS) ?? length / MOST_TICKS;
  const midnight = new Date(start).setHours(0, 0, 0, 0);
  const first = midnight + Math.ceil((start - midnight) / step) * step;
  const share = (time) => Math.min(100, Math.max(0, (100 * (time - start)) / length));
  const ticks = Array.from({ length: MOST_TICKS }, (_, n) => first + n * step).filter(
    (time) => share(time) > 12 && share(time) < 92,
  );
  return { share, ticks, format: step < 24 * HOUR ? HOURS : step < 2160 * HOUR ? DAYS : YEARS };
}

const at = (scale, time) => ({ style: { left: `${scale.share(time).toFixed(1)}%` } });

function track(scale, period) {
  const width = `${(scale.share(period.until ?? Infinity) - scale.share(period.from)).toFixed(1)}%`;
  const background = `var(${period.project ? projectColour(period.project) : "--drain"})`;
  const bar = h("b", { style: { ...at(scale, period.from).style, width, background } });
  return h(
    "div.track",
    { "aria-hidden": "true" },
    scale.ticks.map((time) => h("i", at(scale, time))),
    bar,
  );
}

function endedWork({ ends = [], endCount }) {
  const more = endCount > ends.length && ` and ${number(endCount - ends.length)} more`;
  return (
    endCount > 0 &&
    h(
      "p",
      h("span.error", "It will end "),
      ends.map((row, index) => [index > 0 && ", ", requestName(row.name)]),
      more,
    )
  );
}

const periodItem = (scale, period) =>
  h(
    "li",
    { "data-key": purpose(period) },
    h(
      "div",
      h("p", h("b", purpose(period))),
      h("p", hostsLink(period.hosts), h("span.muted", ` · ${count(period.hostCount, "host")}`)),
      h("p.muted", when(period)),
      endedWork(period),
    ),
    track(scale, period),
  );

export function view(schedule) {
  const [periods, scale] = [[...schedule.maintenance, ...schedule.reservations], scaleOf(schedule)];
  const axis = h(
    "div.axis",
    { "aria-hidden": "true" },
    h("b", "Now"),
    scale.ticks.map((time) => h("span", at(scale, time), scale.format.format(time))),
  );
  return [
    h("h1.unseen", "Calendar"),
    periods.length
      ? h(
          "section.card.calendar",
          { "data-key": "calendar" },
          h("div.top", h("h2", "Maintenance and reservations"), axis),
          h(
            "ul.items",
            periods.map((each) => periodItem(scale, each)),
          ),
        )
      : notice(
          "Nothing is planned",
          h("p", "The fleet file's maintenance windows and reservations appear here until they are over."),
        ),
  ];
}
