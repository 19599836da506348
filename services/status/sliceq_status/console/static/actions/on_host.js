// What an operator may do to a host, or to some of its chips.

import { h } from "../dom.js";
import { actionButtons, field } from "./dialog.js";

function chipsField(label, chips) {
  const option = (chip) => h("option", { value: chip }, `Only chip ${chip}`);
  return h("label", h("span", "What"), h("select", { name: "chip" }, h("option", { value: "" }, label), chips.map(option)));
}

const chipsIn = ({ chip }) => (chip ? [Number(chip)] : null);

const drain = ({ host, chips }, location) => ({
  label: "Drain",
  question: `Drain ${host}?`,
  effect: "What runs there goes on. Nothing new starts there until it is resumed.",
  fields: () => [field("Reason", { name: "reason", maxlength: 1000 }), chipsField("The whole host", [...Array(chips).keys()])],
  command: (values) => ({
    setHost: { location, host, state: "DRAINING", reason: values.reason || null, chips: chipsIn(values) },
  }),
});

const resume = ({ host, drained, automatic }, location) => ({
  label: "Resume",
  question: `Resume ${host}?`,
  effect: automatic
    ? "Its agent has taken it out of service, and will again while the cause lasts."
    : "It takes work again at once.",
  fields: () =>
    drained.length > 0 &&
    chipsField(
      "The host and all of its chips",
      drained.map(({ chip }) => chip),
    ),
  command: (values) => ({ setHost: { location, host, state: "UP", chips: chipsIn(values) } }),
});

export const hostActions = (caller, host, location) =>
  caller.operator &&
  actionButtons([
    (host.state === "UP" || host.automatic) && drain(host, location),
    (host.state !== "UP" || host.drained.length > 0 || host.cpuPool?.drained.length > 0) && resume(host, location),
  ]);
