// Every change is confirmed in a dialog, and sent from there.

import { send } from "../api.js";
import { h } from "../dom.js";
import { redraw } from "../route.js";
import { inLocalTime } from "../time.js";
import { sentence } from "../words.js";

export const randomId = (bytes) =>
  [...crypto.getRandomValues(new Uint8Array(bytes))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

export const field = (label, attributes) => h("label", h("span", label), h("input", { autocomplete: "off", ...attributes }));

function ask({ label, question, effect, isHarsh, fields, command, then }) {
  const [problem, done] = [h("p.error", { role: "alert" }), document.getElementById("done")];
  let [requestId, isSending] = [randomId(16), false];

  async function onsubmit(event) {
    event.preventDefault();
    if (isSending) return;
    [isSending, problem.textContent, confirm.textContent] = [true, "", "Sending…"];
    try {
      const [[verb, body]] = Object.entries(await command(Object.fromEntries(new FormData(event.target))));
      const answer = await send({ [verb]: { ...body, requestId } });
      dialog.close();
      done.textContent = `Done: ${label}.`;
      (then ?? redraw)(answer);
    } catch (error) {
      // One that may have been carried out keeps its id, so that a second try does not do it twice.
      const isRefused = error.status < 500;
      if (isRefused) requestId = randomId(16);
      const unsure = `It is not known whether this was done (${error.message}). It is safe to try again.`;
      problem.textContent = isRefused ? `${sentence(inLocalTime(error.message))}.` : unsure;
    }
    [isSending, confirm.textContent] = [false, label];
  }

  const confirm = h(isHarsh ? "button.primary.harsh" : "button.primary", label);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const dialog = h(
    "dialog",
    { "aria-labelledby": "question", "aria-describedby": "effect", onclose: () => dialog.remove() },
    h(
      "form.stack",
      { onsubmit },
      h("h2", { id: "question" }, question),
      h("p", { id: "effect" }, effect),
      fields?.(),
      problem,
      h("div.toolbar", cancel, confirm),
    ),
  );
  done.textContent = "";
  document.body.append(dialog);
  dialog.showModal();
}

/** An action has a `label`, `question`, `effect` and `command(values)`, and perhaps `fields()`, `isHarsh` and `then(answer)`. */
export function actionButtons(actions) {
  const button = (action) =>
    h(
      "button",
      { type: "button", "data-key": action.label, "aria-haspopup": "dialog", onclick: () => ask(action) },
      action.label,
    );
  return actions.some(Boolean) && h("div.toolbar.actions", { "data-key": "actions" }, actions.filter(Boolean).map(button));
}
