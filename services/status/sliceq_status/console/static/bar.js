// The bar at the top of every page.

import { h } from "./dom.js";
import { go, linkTo } from "./route.js";
import { hasToken } from "./session.js";

const TABS = { queue: "Queue", fleet: "Fleet", projects: "Projects" };

export function bar({ page, location, locations, isLive, signOut }) {
  const tab = ([name, label]) => h("a", { href: linkTo(name), "aria-current": name === page && "page" }, label);
  const onchange = ({ target }) => go(linkTo(Object.hasOwn(TABS, page) ? page : "queue", { location: target.value }));
  const option = (name) => h("option", { selected: name === location, "data-key": name }, name);
  return [
    h("a.brand", { href: linkTo("queue") }, h("img", { src: "console/icon.svg", alt: "" }), "sliceq"),
    h("nav", { "aria-label": "Console" }, Object.entries(TABS).map(tab)),
    h(
      "div.session",
      locations.length > 0 && h("select", { "aria-label": "Location", onchange }, locations.map(option)),
      h("span.pulse", { "data-live": String(isLive) }, isLive ? "Live" : "Not live"),
      h("a", { href: "docs" }, "API"),
      hasToken() && h("button", { type: "button", onclick: signOut }, "Sign out"),
    ),
  ];
}
