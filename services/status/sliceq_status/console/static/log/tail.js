// The end of a log, as text that is safe and cheap to show however much has come.

import { number } from "../words.js";

export const LINES_SHOWN = 2000;
const CHARACTERS_SHOWN = 200_000;
const LONGEST_LINE = 4000;

const TERMINAL_CODES = /\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\))/g;
const CONTROLS = /[\x00-\x08\x0b-\x1f]/g;
// The last two ranges would reorder the text around them.
const UNPRINTABLE = /[\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const FIRST_CONTROL_PICTURE = 0x2400;

/** A progress bar shows as it was last drawn. */
function plain(raw) {
  const line = raw.replace(TERMINAL_CODES, "").split("\r").findLast(Boolean) ?? "";
  const [half, over] = [LONGEST_LINE / 2, line.length - LONGEST_LINE];
  return (over > 0 ? `${line.slice(0, half)} [${number(over)} characters left out] ${line.slice(-half)}` : line)
    .replace(CONTROLS, (control) => String.fromCharCode(FIRST_CONTROL_PICTURE + control.charCodeAt(0)))
    .replace(UNPRINTABLE, "\ufffd");
}

export class Tail {
  #decoder = new TextDecoder();
  #raw = "";

  add(bytes) {
    this.#raw += this.#decoder.decode(bytes, { stream: true });
    if (this.#raw.length > 4 * CHARACTERS_SHOWN) this.#raw = this.#raw.slice(-2 * CHARACTERS_SHOWN);
  }

  get shown() {
    const lines = this.#raw.slice(-CHARACTERS_SHOWN).replace(/\n$/, "").split("\n");
    const isPartial = this.#raw.length > CHARACTERS_SHOWN || lines.length >= LINES_SHOWN;
    return { text: lines.slice(-LINES_SHOWN).map(plain).join("\n"), isPartial };
  }
}
