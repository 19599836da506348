// The story of each attempt, and every state that a request has been in.

import { h } from "../../dom.js";
import { card, hostLink, hostsLink, requestName } from "../../parts.js";
import { clock, since, span } from "../../time.js";
import { described, inWords, isOver } from "../../words.js";

function ending(attempt) {
  const { description, result, actor, preemptor, lost, until, requeued } = attempt;
  if (!description) return "It is under way.";
  return [
    described(attempt),
    actor && ` by ${actor}`,
    preemptor && [" for ", requestName(preemptor)],
    lost && [" (", hostLink(lost), ")"],
    result && `, with ${result}`,
    requeued ? ". It queued again." : until ? "." : ". It is stopping.",
  ];
}

const attemptItem = (attempt) =>
  h(
    "li",
    { "data-key": attempt.number },
    h(
      "div.heading",
      h("span", h("b", `Attempt ${attempt.number}`), attempt.hosts && [" on ", hostsLink(attempt.hosts)]),
      h(
        "span.muted",
        `from ${clock(attempt.from)}, for `,
        attempt.until ? span(attempt.until - attempt.from) : since(attempt.from),
      ),
    ),
    h("p", ending(attempt)),
  );

export const attemptsCard = ({ attempts = [] }) =>
  attempts.some((each) => each.description) && card("Attempts", h("ol.items", attempts.toReversed().map(attemptItem)));

export function timeline({ history }) {
  const step = ({ state, status, time, description }, index) => {
    const next = history[index + 1];
    const stay = next && new Date(next.time) - new Date(time);
    return h(
      "li",
      { "data-state": status },
      h("span", h("b", inWords(status)), description && ` · ${description}`),
      h("span.muted", next ? stay >= 500 && span(stay) : !isOver(state) && [since(time), " so far"]),
      h("time.muted", { datetime: time }, clock(time)),
    );
  };
  return history.length > 0 && card("Timeline", h("ol.timeline", history.map(step)));
}
