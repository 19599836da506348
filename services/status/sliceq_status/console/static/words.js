// Plain words for the API's codes.

const NUMBER = new Intl.NumberFormat("en");

export const number = (value) => NUMBER.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const TIERS = ["reserved", "on-demand", "spot"];

const WORDS = {
  WAITING_FOR_RESOURCES: "Waiting",
  NOT_YET_VALID: "Not yet valid",
  QUOTA: "Would exceed quota",
  CAPACITY: "Too few free chips",
  FRAGMENTED: "Free chips are scattered",
  CONSTRAINT: "Constraint not met",
  BEHIND: "Behind another request",
  PREEMPTING: "Preempting spot work",
  BACKOFF: "Retrying a failed start",
};

export const inWords = (code) => WORDS[code] ?? sentence(code.toLowerCase().replaceAll("_", " "));

/** A cause says more than a reason. Their set is open, so it is shown as it is. */
export const withCause = (reason, cause) => [reason, cause].filter(Boolean).join(": ") || null;
export const reasonInWords = ({ reason, cause }) => withCause(reason && inWords(reason), cause);

export const DIAGNOSTICS = {
  DOWN: "Down",
  DRAINING: "Draining",
  RESERVED: "Closed to it by reservations",
  CONSTRAINT: "Fail its constraint",
  BUSY: "Busy",
  HELD: "Kept for another request",
  AVAILABLE: "Available",
};
