// Paints a laid-out pool.

import { projectColour, tierColour } from "../colours.js";
import { loadParts, sum } from "../words.js";
import { LOADS_HEIGHT } from "./geometry.js";

const MOST_PIXELS = 16_000_000;
const FADED = 0.15;
const SMALLEST_OUTLINED = 8;
const DOT = 7;
const MOST_DOTS = 2;

export const sharesOf = (look) => [...look.shares, ...look.shared.flat(), ...look.chipless];
export const holderOf = (share, by) => (by === "tier" ? share.tier : share.project);
export const colourOf = (holder, by) => (by === "tier" ? tierColour(holder) : projectColour(holder));

/** The colon keeps these names apart from those of projects. */
export const MARKS = new Map([
  [":kept", (look) => look.kept],
  [":reserved", (look) => look.reserved],
  [":planned", (look) => look.planned],
  [":shared-chips", (look) => look.shared.length > 0],
  [":work-with-no-chips", (look) => look.chipless.length > 0],
  [":short-of-cores-or-memory", (look) => look.short > 0],
  [":drained-chips", (look) => look.drained > 0],
  [":maintenance", (look) => look.state === "MAINTENANCE"],
  [":draining", (look) => look.state === "DRAINING"],
  [":down", (look) => look.state === "DOWN"],
]);

const EDGES = { DOWN: "--bad", DRAINING: "--drain", MAINTENANCE: "--drain" };
const edgeOf = (look) => EDGES[look.state] ?? (look.drained ? "--bad" : look.kept ? "--kept" : null);

function box(pen, colour, ...rectangle) {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.roundRect(...rectangle);
  pen.fill();
}

function label(pen, text, x, y, room) {
  let shown = text;
  for (let kept = text.length - 1; kept > 0 && pen.measureText(shown).width > room; kept--) shown = `…${text.slice(-kept)}`;
  pen.fillText(shown, x, y);
}

function inkFor(pen, share, look, { css, colour, only }) {
  const holder = holderOf(share, colour);
  pen.globalAlpha = !only || holder === only || MARKS.get(only)?.(look) ? 1 : FADED;
  pen.fillStyle = css(colourOf(holder, colour));
}

/** Whole chips come first, then the shared ones, and last those that are short of cores or memory. */
function paintChips(pen, { look, load, x, y }, { scale, chipsPerHost }, style) {
  const inset = scale.namesHosts ? 6 : 0;
  const [left, width] = [x + inset, scale.width - 2 * inset];
  const [top, height] = scale.namesHosts ? [y + scale.height - 18 - (load ? LOADS_HEIGHT : 0), 12] : [y, scale.height];
  const step = width / chipsPerHost;
  const gap = scale.namesHosts && step >= 4 ? 1.5 : 0;
  const run = (first, chips) => {
    if (!gap) return pen.fillRect(left + first * step, top, chips * step, height);
    for (let n = first; n < first + chips; n++) box(pen, pen.fillStyle, left + n * step, top, step - gap, height, gap);
  };
  const whole = sum(look.shares.map((share) => share.chips));
  pen.fillStyle = style.css("--free");
  run(whole, chipsPerHost - whole - look.short);
  pen.fillStyle = style.css("--short");
  run(chipsPerHost - look.short, look.short);
  let chip = 0;
  for (const share of look.shares) {
    inkFor(pen, share, look, style);
    run(chip, share.chips);
    chip += share.chips;
  }
  for (const parts of look.shared) {
    let level = top + height;
    for (const part of parts) {
      inkFor(pen, part, look, style);
      level -= part.chips * height;
      pen.fillRect(left + chip * step, level, step - gap, part.chips * height);
    }
    chip++;
  }
  pen.globalAlpha = 1;
}

/** A dot for each holder of work with no chips, from the right. */
function paintChipless(pen, { look, x, y }, { scale }, style) {
  const [side, inset, top] = scale.namesHosts ? [DOT, 8, 7] : [scale.height / 2, 1, scale.height / 4];
  look.chipless.slice(0, scale.namesHosts ? MOST_DOTS : 1).forEach((share, index) => {
    inkFor(pen, share, look, style);
    box(pen, pen.fillStyle, x + scale.width - inset - side - index * (side + 1), y + top, side, side, side / 2);
  });
  pen.globalAlpha = 1;
}

function paintLoad(pen, { load, x, y }, { scale }, { css }) {
  const width = scale.width - 12;
  loadParts(load).forEach(([, held, total], index) => {
    const top = y + scale.height - 13 + index * 5;
    box(pen, css("--free"), x + 6, top, width, 3, 1.5);
    box(pen, css("--muted"), x + 6, top, width * Math.min(1, held / total), 3, 1.5);
  });
}

function paintNamedHost(pen, host, layout, style) {
  const [{ look, x, y }, { width, height }, { css }] = [host, layout.scale, style];
  const ground =
    { DOWN: "--bad-soft", DRAINING: "--drain-soft", MAINTENANCE: "--drain-soft" }[look.state] ??
    (look.kept ? "--warn-soft" : "--card");
  box(pen, css(ground), x, y, width, height, 5);
  const edge = edgeOf(look) ?? "--line";
  Object.assign(pen, { strokeStyle: css(edge), lineWidth: edge === "--line" ? 1 : 1.5 });
  pen.beginPath();
  pen.roundRect(x + 0.75, y + 0.75, width - 1.5, height - 1.5, 5);
  pen.stroke();
  pen.fillStyle = css("--text");
  pen.font = `11px ${css("--mono")}`;
  label(pen, host.name, x + 6, y + 15, width - 12 - Math.min(MOST_DOTS, look.chipless.length) * (DOT + 2));
  if (look.state !== "UP" && !sharesOf(look).length) {
    Object.assign(pen, { fillStyle: css(edge), font: `600 11px ${css("--sans")}` });
    pen.fillText(look.state.toLowerCase(), x + 6, y + height - 8, width - 12);
  } else {
    paintChips(pen, host, layout, style);
    if (host.load) paintLoad(pen, host, layout, style);
  }
}

function paintSmallHost(pen, host, layout, style) {
  const [{ look, x, y }, { width, height }, { css }] = [host, layout.scale, style];
  paintChips(pen, host, layout, style);
  const mark = edgeOf(look);
  if (!mark) return;
  Object.assign(pen, { strokeStyle: css(mark), fillStyle: css(mark), lineWidth: 1.5 });
  if (look.state === "DOWN" || height < SMALLEST_OUTLINED) pen.fillRect(x, y, width, height);
  else pen.strokeRect(x + 0.75, y + 0.75, width - 1.5, height - 1.5);
}

/** Solid for a reservation in force, and faint for one that is planned, or for planned maintenance. */
function paintCorner(pen, { look, x, y }, { scale }, { css }) {
  const [right, side] = [x + scale.width, Math.min(10, scale.height * 0.7)];
  pen.fillStyle = css(look.reserved ? "--text" : "--project-other");
  pen.beginPath();
  for (const corner of [
    [right - side, y],
    [right, y],
    [right, y + side],
  ])
    pen.lineTo(...corner);
  pen.fill();
}

function veil(pen, { x, y }, { scale }, { css }) {
  Object.assign(pen, { fillStyle: css("--ground"), globalAlpha: 1 - FADED });
  pen.fillRect(x, y, scale.width, scale.height);
  pen.globalAlpha = 1;
}

function paintBlock(pen, block, { scale }, { css }) {
  box(pen, css("--ground"), block.x, block.y, block.width, block.height, 6);
  Object.assign(pen, { fillStyle: css("--text"), font: `600 12px ${css("--sans")}` });
  if (block.name !== null) label(pen, block.name, block.x + scale.pad, block.y + scale.pad + 10, block.width - 2 * scale.pad);
  Object.assign(pen, { fillStyle: css("--muted"), font: `11px ${css("--sans")}` });
  if (scale.namesRacks) for (const rack of block.racks) label(pen, rack.name, rack.x, rack.y + 12, rack.width);
}

export function paint(canvas, layout, options) {
  const [computed, values] = [getComputedStyle(canvas), {}];
  const style = { ...options, css: (name) => (values[name] ??= computed.getPropertyValue(name)) };
  const ratio = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (layout.width * layout.height)), 32_000 / layout.height);
  Object.assign(canvas, { width: layout.width * ratio, height: layout.height * ratio });
  canvas.style.height = `${layout.height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  for (const block of layout.blocks) paintBlock(pen, block, layout, style);
  for (const host of layout.hosts) {
    (layout.scale.namesHosts ? paintNamedHost : paintSmallHost)(pen, host, layout, style);
    paintChipless(pen, host, layout, style);
    if (host.look.reserved || host.look.planned) paintCorner(pen, host, layout, style);
    if (options.found && !options.found.has(host.name)) veil(pen, host, layout, style);
  }
}
