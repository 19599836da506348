// Numbers and codes as text. Why a request waits or has ended is put in words by status.

const NUMBER = new Intl.NumberFormat("en");

export const number = (value) => NUMBER.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const isSet = (value) => value !== null && value !== undefined;

export const memory = (mib) => (mib < 1024 ? `${number(mib)} MiB` : `${number(Math.round(mib / 102.4) / 10)} GiB`);

/** Of a summary or a holder, where they are known. A `cpu` pool's cores are in its size already. */
export const coresAndMemory = ({ cores, memoryMib, isCpu }) =>
  [cores && !isCpu && count(cores, "core"), memoryMib && memory(memoryMib)].filter(Boolean).join(", ");

/** Of a pool or a host: the name, what is held, what there is, and those in words, for each that is counted. */
export const loadParts = ([cores, mib]) =>
  [
    cores && ["Cores", ...cores, `${number(cores[0])} of ${number(cores[1])}`],
    mib && ["Memory", ...mib, `${memory(mib[0])} of ${memory(mib[1])}`],
  ].filter(Boolean);

export const chipsInWords = (chips) => (chips === 0 ? "no chips" : chips < 1 ? `${number(chips)} of a chip` : count(chips, "chip"));

/** `chips` are in words already. */
export function ownerLimits(chips, { running, queued }) {
  const limits = [...chips, isSet(running) && `${number(running)} running`, isSet(queued) && `${number(queued)} queued`];
  return limits.some(Boolean) && `each owner: ${limits.filter(Boolean).join(", ")}`;
}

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
  RESERVED: "Set aside for other work",
  CONSTRAINT: "Ruled out by what it asks",
  BUSY: "Busy",
  HELD: "Kept for another request",
  AVAILABLE: "Available",
};
