// Numbers and codes as text. Why a request waits or has ended is put in words by status.

const NUMBER = new Intl.NumberFormat("en");

export const number = (value) => NUMBER.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const TIERS = ["reserved", "on-demand", "spot"];
export const tierInWords = ({ tier, borrowing }) => (borrowing ? `${tier}, borrowing` : tier);
export const isOver = (state) => ["FAILED", "SUSPENDED", "DELETING"].includes(state);

/** Waiting, running or finished. */
export function phaseOf({ state }) {
  if (isOver(state)) return "finished";
  return ["PROVISIONING", "ACTIVE", "SUSPENDING"].includes(state) ? "running" : "waiting";
}

export const inWords = (code) => sentence(code.toLowerCase().replaceAll("_", " "));

/** A cause says more than a reason. Their set is open, so it is shown as it is. */
export const withCause = (reason, cause) => [reason, cause].filter(Boolean).join(": ") || null;

/** Of a summary, a request, a step or an attempt. */
export const described = ({ description }) => description && sentence(description);

export const DIAGNOSTICS = {
  DOWN: "Down",
  DRAINING: "Draining",
  RESERVED: "Closed to it by reservations",
  CONSTRAINT: "Fail its constraint",
  BUSY: "Busy",
  HELD: "Kept for another request",
  AVAILABLE: "Available",
};
