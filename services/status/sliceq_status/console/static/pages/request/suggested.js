// A suggestion as the arguments of `sliceq create` or `submit`, with all else as it was asked for.

import { now } from "../../time.js";

const flag = (name, value) => (value === true ? [`--${name}`] : value ? [`--${name}=${value}`] : []);
const pairs = (name, table) => Object.entries(table ?? {}).map(([key, value]) => `--${name}=${key}=${value}`);
const isoTime = (millis) => millis && new Date(millis).toISOString();
const isEmpty = (fields) => Object.values(fields).every((value) => value === null || value === undefined);

/** What each kind of suggestion leaves out. */
const DROPPED = {
  sooner: ["valid-after"],
  spot: ["reserved", "reservation", "borrow"],
  "on-demand": ["reserved", "reservation"],
  unconstrained: ["placement"],
};

/** Null if it has a field for which there is no flag. Alternatives and dependencies are no part of a suggestion. */
function flagsOf({ queuedResource, tier, priority }, { validAfter, validUntil }) {
  const { tpu, spot, bestEffort, provisioningModel, guaranteed, reservationName, runDuration, scheduling, ...others } =
    queuedResource;
  const { name, createTime, state, queueingPolicy, job, ...unknown } = others;
  const [{ node, multiNodeParams, ...naming }, ...otherNodes] = tpu.nodeSpec;
  const { acceleratorType, runtimeVersion, labels, metadata, ...template } = node;
  const { priority: _, alternatives, after, paused, ...wishes } = scheduling ?? {};
  const { requeue, heartbeatTimeout, stopTimeout, tags, placement, borrow, resumable, notify, ...policy } = wishes;
  const rare = [
    guaranteed?.minDuration,
    runDuration?.terminationTime,
    multiNodeParams?.nodeIdPrefix,
    metadata?.["sliceq-placement"],
  ];
  const notForJobs = job ? [heartbeatTimeout, stopTimeout] : [];
  if (![unknown, naming, otherNodes, template, policy, rare, notForJobs].every(isEmpty)) return null;
  return [
    flag("type", acceleratorType),
    flag("nodes", multiNodeParams?.nodeCount),
    flag("spot", tier === "spot"),
    flag("reserved", tier === "reserved"),
    flag("reservation", reservationName),
    flag("for", runDuration?.maxRunDuration),
    flag("priority", priority),
    flag("valid-after", validAfter > now() && isoTime(validAfter)),
    flag("valid-until", isoTime(validUntil)),
    flag("placement", placement),
    (tags ?? []).map((tag) => `--tag=${tag}`),
    Object.entries({ requeue, borrow, resumable }).flatMap((each) => flag(...each)),
    flag("heartbeat-timeout", heartbeatTimeout),
    flag("stop-timeout", stopTimeout),
    flag("notify", notify?.on?.join(",").toLowerCase()),
    (notify?.targets ?? []).map((target) => `--notify-to=${target}`),
    flag("runtime-version", runtimeVersion),
    pairs("label", labels),
    pairs("metadata", metadata),
  ].flat();
}

const jobFlags = ({ workdir, output, error, eachHost, retries, signal }) =>
  Object.entries({ workdir, output, error, "each-host": eachHost, retries })
    .concat([["signal", signal && [signal.name, signal.before].filter(Boolean).join("@")]])
    .flatMap((each) => flag(...each));

/** Null where no command would ask for the same: a script is in no view, and a task is only a part of its array. */
export function askingAgain(resource, row, { kind, flags }) {
  const [{ job }, own] = [resource.queuedResource, flagsOf(resource, row)];
  if (!own || resource.array || resource.tasks || (job && !job.command)) return null;
  const changed = flags.match(/--\S+( [^-]\S*)?/g)?.map((each) => each.replace(" ", "=")) ?? [];
  const nameOf = (each) => each.slice(2).split("=")[0];
  const dropped = [...(DROPPED[kind] ?? []), ...changed.map(nameOf)];
  const words = [resource.name, ...own.filter((each) => !dropped.includes(nameOf(each))), ...changed];
  return job ? ["submit", ...words, ...jobFlags(job), "--", ...job.command] : ["create", ...words];
}
