// What a request waits for, and what waits for it.

import { h } from "../../dom.js";
import { card, requestName, statusBadge } from "../../parts.js";
import { partsOf } from "../../route.js";
import { number, phaseOf } from "../../words.js";

const CONDITIONS = { SUCCESS: "succeed", END: "end", FAILURE: "end without success", START: "start" };

function dependencyItems(resource, { awaited = {} }) {
  const { name: own, queuedResource, attempt, cause, awaits = [] } = resource;
  const { project, location } = partsOf(own);
  const { after = [], singleton } = queuedResource.scheduling ?? {};
  const namesake = singleton ? awaits.filter(({ name }) => !after?.some((each) => each.name === name)) : [];
  return [...(after ?? []), ...namesake].map(({ name: written, on }) => {
    const name = written.includes("/") ? written : `projects/${project}/locations/${location}/queuedResources/${written}`;
    const isMet = !(name in awaited) && (phaseOf(resource) !== "finished" || (attempt > 0 && cause !== "DEPENDENCY"));
    const note = awaited[name] ? statusBadge(awaited[name]) : isMet && h("span.badge", { "data-state": "SUCCEEDED" }, "Met");
    return h("li.heading", h("span", requestName(name), ` must ${CONDITIONS[on?.toUpperCase() ?? "SUCCESS"] ?? on}`), note);
  });
}

export function dependencyCards(resource, extras) {
  const [items, { dependents = [], dependentCount }] = [dependencyItems(resource, extras), extras];
  const dependent = (each) => h("li.heading", { "data-key": each.name }, requestName(each.name), statusBadge(each));
  const more = dependentCount > dependents.length && h("li.muted", `and ${number(dependentCount - dependents.length)} more`);
  return [
    items.length > 0 && card("It depends on", h("ul.items", items)),
    dependents.length > 0 && card("Waiting for it", h("ul.items", dependents.map(dependent), more)),
  ];
}
