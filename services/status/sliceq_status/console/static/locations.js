// The location of an address that names none.

const KEY = "sliceq-location";

export const chooseLocation = (name) => localStorage.setItem(KEY, name);

/** The one that was chosen, or else shown first, for as long as it exists. */
export function usualLocation(locations) {
  if (!locations.includes(localStorage.getItem(KEY))) chooseLocation(locations[0]);
  return localStorage.getItem(KEY);
}
