// Where each block, rack and host of a pool goes on the map. A larger pool gets smaller hosts.

const SCALES = [
  { upTo: 160, width: 88, height: 40, gap: 4, rackGap: 8, pad: 12, rows: 8, namesHosts: true, namesRacks: true },
  { upTo: 1200, width: 40, height: 10, gap: 2, rackGap: 6, pad: 10, rows: 16, namesRacks: true },
  { upTo: 5000, width: 10, height: 8, gap: 1, rackGap: 3, pad: 8, rows: 16 },
  { upTo: 40_000, width: 6, height: 5, gap: 1, rackGap: 1, pad: 6, rows: 16 },
  { upTo: Infinity, width: 3, height: 2, gap: 0, rackGap: 1, pad: 4, rows: 32 },
];
const LABEL_HEIGHT = 18;
export const LOADS_HEIGHT = 10;
const NARROWEST_BLOCK = 44;

/** Puts boxes in rows, left to right, and gives the size of the whole. */
function flow(boxes, limit, gap) {
  let [x, y, width, height] = [0, 0, 0, 0];
  for (const box of boxes) {
    if (x > 0 && x + box.width > limit) [x, y] = [0, height + gap];
    Object.assign(box, { x, y });
    [width, height] = [Math.max(width, x + box.width), Math.max(height, y + box.height)];
    x += box.width + gap;
  }
  return { width, height };
}

/** A rack is a column of hosts, or several columns if it is tall. */
function measureRack(rack, scale, limit) {
  const [across, down] = [scale.width + scale.gap, scale.height + scale.gap];
  const widest = Math.max(1, Math.floor((limit + scale.gap) / across));
  const columns = Math.max(1, Math.min(widest, Math.ceil(rack.hosts.length / scale.rows)));
  const rows = Math.ceil(rack.hosts.length / columns);
  const top = scale.namesRacks ? LABEL_HEIGHT : 0;
  return { ...rack, rows, top, width: columns * across - scale.gap, height: top + rows * down - scale.gap };
}

function measureBlock(block, scale, limit) {
  const inner = limit - 2 * scale.pad;
  const racks = block.racks.map((rack) => measureRack(rack, scale, inner));
  const { width, height } = flow(racks, inner, scale.rackGap);
  const top = block.name === null ? 0 : LABEL_HEIGHT;
  return { ...block, racks, top, width: Math.max(NARROWEST_BLOCK, width + 2 * scale.pad), height: top + height + 2 * scale.pad };
}

const namesIn = (map) => map.blocks.flatMap((block) => block.racks.flatMap((rack) => rack.hosts));
export const namesHosts = (map) => namesIn(map).length <= SCALES[0].upTo;

function scaleFor(map, limit) {
  const names = namesIn(map);
  const scale = SCALES.find(({ upTo }) => names.length <= upTo);
  if (!scale.namesHosts) return scale;
  // Named hosts share the width: two blocks side by side if they fit, and otherwise one.
  const racks = Math.max(...map.blocks.map((block) => block.racks.length));
  const widthIn = (space) => Math.floor((space - 2 * scale.pad + scale.rackGap) / racks) - scale.rackGap;
  const needed = Math.min(200, Math.max(64, 14 + 7 * Math.max(...names.map((name) => name.length))));
  const spaces = map.blocks.length > 1 ? [(limit - scale.pad) / 2, limit] : [limit];
  const height = scale.height + (map.blocks[0]?.racks[0].loads ? LOADS_HEIGHT : 0);
  return { ...scale, height, width: Math.max(needed, Math.min(140, spaces.map(widthIn).find((width) => width >= needed) ?? 0)) };
}

export function layOut(map, limit) {
  const scale = scaleFor(map, limit);
  const blocks = map.blocks.map((block) => measureBlock(block, scale, limit));
  const { height } = flow(blocks, limit, scale.pad);
  const hosts = [];
  for (const block of blocks) {
    block.first = hosts.length;
    for (const rack of block.racks) {
      Object.assign(rack, { first: hosts.length, x: block.x + scale.pad + rack.x, y: block.y + scale.pad + block.top + rack.y });
      rack.hosts.forEach((name, index) => {
        const x = rack.x + Math.floor(index / rack.rows) * (scale.width + scale.gap);
        const y = rack.y + rack.top + (index % rack.rows) * (scale.height + scale.gap);
        hosts.push({ name, x, y, block, rack, look: map.looks[rack.looks[index]], load: rack.loads?.[index] });
      });
    }
  }
  return { scale, blocks, hosts, width: limit, height, chipsPerHost: map.chipsPerHost };
}

export const hostAt = ({ hosts, scale }, x, y) =>
  hosts.find((host) => x >= host.x && x < host.x + scale.width + scale.gap && y >= host.y && y < host.y + scale.height + scale.gap);

/** The host that a key leads to from the one at `index`, if it is a key that moves. */
export function hostAfterKey({ hosts }, index, key) {
  const { rack, block } = hosts[Math.max(0, index)];
  const beside = (other) => other && other.rack.first + Math.min(index - rack.first, other.rack.hosts.length - 1);
  const lastRack = block.racks.at(-1);
  const moves = {
    ArrowUp: index - 1,
    ArrowDown: index + 1,
    ArrowLeft: beside(hosts[rack.first - 1]),
    ArrowRight: beside(hosts[rack.first + rack.hosts.length]),
    PageUp: hosts[block.first - 1]?.block.first,
    PageDown: lastRack.first + lastRack.hosts.length,
    Home: 0,
    End: hosts.length - 1,
  };
  if (!Object.hasOwn(moves, key)) return undefined;
  return index < 0 && key !== "End" ? hosts[0] : (hosts[moves[key]] ?? hosts[index]);
}
