// A maintenance window or a reservation, in words.

import { clock, now, until } from "../time.js";

export const hasBegun = (period) => !period.from || period.from <= now();

export function when(period) {
  if (!hasBegun(period))
    return [`from ${clock(period.from)} (`, until(period.from), ")", period.until && ` until ${clock(period.until)}`];
  return period.until ? [`now, until ${clock(period.until)} (`, until(period.until), ")"] : "now, with no end";
}

export const purpose = ({ name, project }) => (project ? `Reservation ${name}, for ${project}` : `Maintenance ${name}`);
