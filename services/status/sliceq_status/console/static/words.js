// Plain words for the API's codes.

const NUMBER = new Intl.NumberFormat("en");

export const number = (value) => NUMBER.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const TIERS = ["reserved", "on-demand", "spot"];
export const tierInWords = ({ tier, borrowing }) => (borrowing ? `${tier}, borrowing` : tier);
export const isOver = (state) => ["FAILED", "SUSPENDED", "DELETING"].includes(state);

const WORDS = {
  WAITING_FOR_RESOURCES: "Waiting",
  NOT_YET_VALID: "Not yet valid",
  QUOTA: "Would exceed quota",
  CAPACITY: "Too few free chips",
  FRAGMENTED: "Free chips are scattered",
  CONSTRAINT: "Constraint not met",
  BEHIND: "Behind another request",
  PREEMPTING: "Preempting spot work",
  BACKOFF: "Will try again shortly",
  RUN_TIME_OVER: "Reached its run limit",
};

/** These causes stand for their reasons, which they have only borrowed. */
const CAUSES = {
  JOB_ENDED: "Its job ended",
  RETRY: "Failed",
  REQUEUED: "Sent back to the queue",
  HOST_FAULT: "A host could not start it",
  TURN: "Gave up its turn",
  MAINTENANCE: "Maintenance",
  IDLE: "Left its chips idle",
  PAUSED: "Paused",
  DEPENDENCY: "Depends on another request",
  ARRAY_LIMIT: "Waits for its turn in its array",
};

export const inWords = (code) => WORDS[code] ?? sentence(code.toLowerCase().replaceAll("_", " "));

/** A cause says more than a reason. Their set is open, so it is shown as it is. */
export const withCause = (reason, cause) => [reason, cause].filter(Boolean).join(": ") || null;
export const reasonInWords = ({ reason, cause }) =>
  reason === "UNSATISFIABLE" && cause === "DEPENDENCY"
    ? "A dependency cannot be met"
    : (CAUSES[cause] ?? withCause(reason && inWords(reason), cause));
export const waitInWords = (reasonOrCause) => CAUSES[reasonOrCause] ?? inWords(reasonOrCause);

export const howItExited = ({ exitCode = null, signal }) =>
  signal ? `killed by signal ${signal}` : exitCode !== null && `with exit code ${exitCode}`;

export const DIAGNOSTICS = {
  DOWN: "Down",
  DRAINING: "Draining",
  RESERVED: "Closed to it by reservations",
  CONSTRAINT: "Fail its constraint",
  BUSY: "Busy",
  HELD: "Kept for another request",
  AVAILABLE: "Available",
};
