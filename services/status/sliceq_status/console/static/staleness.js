// Status goes on answering from its table while Kafka is away. Only its probe tells.

import { inBackground } from "./background.js";
import { clock, now } from "./time.js";

const PROBE_EVERY_MS = 3000;
const TIMEOUT_MS = 15_000;
const probed = inBackground(() => PROBE_EVERY_MS);
let readyAt = 0;

async function whyNotReady() {
  const asked = now();
  const response = await fetch("readyz", { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.ok) readyAt = asked;
  return response.status === 503 ? (await response.text()).trim().slice(0, 200) : null;
}

/** A warning, or null. `changedAt` is the time of the last change that status knows of. */
export async function staleness(changedAt) {
  const { value, error } = await probed("readyz", null, whyNotReady);
  const why = error?.name === "TimeoutError" ? "its probe does not answer" : value;
  return why ? `This data is stale, since ${clock(Math.max(readyAt, changedAt))}: sliceq is not ready (${why}).` : null;
}
