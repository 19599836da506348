// The queue, narrowed to the caller's own requests. It begins with all of them, since the finished ones matter too.

import { Refusal } from "../api.js";
import * as queue from "./queue.js";

const narrowed = (context) => ({ ...context, own: context.caller.name, parameters: { show: "all", ...context.parameters } });

export const title = () => "Mine";

export function load(context) {
  if (!context.caller.name) throw new Refusal(404, "this system has no sign-in, so it does not know which requests are yours");
  return queue.load(narrowed(context));
}

export const view = (data, context) => queue.view(data, narrowed(context));
