// Commands to paste into a shell.

import { baseUrl } from "./api.js";
import { h } from "./dom.js";

export const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);

function copy({ currentTarget: button }) {
  const text = button.previousSibling.textContent;
  // The newer clipboard API is not offered over plain HTTP.
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  getSelection().selectAllChildren(button.previousSibling);
  document.addEventListener("copy", fill);
  button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  document.removeEventListener("copy", fill);
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

/** It names this system, so that a pasted command cannot reach another. */
const spelt = (words) => [
  h("span", "sliceq"),
  words.map((each) => [" ", h("span", quoted(each))]),
  " ",
  h("span.muted", quoted(`--url=${baseUrl}`)),
];

export const command = (label, ...words) =>
  h(
    "div.command",
    { "data-key": label },
    h("span.label", label),
    h(
      "div.line",
      h("code", spelt(words)),
      h("button", { type: "button", "data-unmanaged": true, "aria-label": `Copy the command: ${label}`, onclick: copy }, "Copy"),
    ),
  );
