// Lays a flow's graph out from top to bottom, in layers. All lengths are in pixels.
import { type Box, findBoxes, type Step } from "./boxes";

export const stepWidth = 216;
export const stepHeight = 58;
/** Between the steps of one box, and around them. */
const padding = 8;
const boxGap = 16;
const layerGap = 44;
const margin = 24;
/** An edge across more layers than this gets no lane between the boxes, and runs down the left margin. */
const longestLane = 12;

export interface Rectangle {
  left: number;
  top: number;
  width: number;
  height: number;
}

export interface Edge {
  /** The steps at each end. */
  from: string[];
  to: string[];
  /** As in SVG. */
  path: string;
}

export interface Layout {
  width: number;
  height: number;
  /** By name, in reading order. */
  steps: Map<string, Rectangle>;
  /** Around the steps that share a box. */
  frames: Rectangle[];
  edges: Edge[];
}

/** The room in a layer for a box or, with no `box`, for the edges of one that pass through the layer. */
interface Slot {
  box?: Box;
  /** The slots in the layer above whose edges come to it. */
  above: Slot[];
  width: number;
  height: number;
  centre: number;
  top: number;
  /** Where its layer ends. */
  floor: number;
}

/** For each box, its own slot and then its lane's in each layer below. */
type Tracks = Map<Box, Slot[]>;

/** How many steps fit side by side in a width. */
export function columnsIn(width: number): number {
  return Math.max(1, Math.floor((width - 2 * margin) / (stepWidth + boxGap)));
}

/** Each step must come after those that it needs. Siblings that would not fit in `columns` are set in a grid. */
export function layOut(steps: Step[], columns: number): Layout {
  const boxes = findBoxes(steps, columns);
  const { layers, tracks } = makeSlots(boxes, columns);
  placeLayers(layers);
  const slots = layers.flat();
  const shared = slots.filter(({ box }) => box && box.names.length > 1);
  return {
    width: slots.reduce((right, slot) => Math.max(right, slot.centre + slot.width / 2), 0) + margin,
    height: (slots.at(-1)?.floor ?? 0) + margin,
    steps: new Map(slots.flatMap((slot) => placeSteps(slot, columns))),
    frames: shared.map(rectangleOf),
    edges: boxes.flatMap((box) => box.needs.map((need) => drawEdge(need, box, tracks))),
  };
}

function hasLane(from: Box, to: Box): boolean {
  return to.layer - from.layer <= longestLane;
}

/** A grid is as square as the window lets it be, which leaves room for the other boxes of its layer. */
function gridColumns(count: number, most: number): number {
  return Math.min(most, Math.ceil(Math.sqrt(count)));
}

function sizeOf({ names }: Box, mostColumns: number): { width: number; height: number } {
  if (names.length === 1) return { width: stepWidth, height: stepHeight };
  const columns = gridColumns(names.length, mostColumns);
  const rows = Math.ceil(names.length / columns);
  return { width: columns * (stepWidth + padding) + padding, height: rows * (stepHeight + padding) + padding };
}

function makeSlots(boxes: Box[], columns: number): { layers: Slot[][]; tracks: Tracks } {
  const layers: Slot[][] = [];
  const tracks: Tracks = new Map();
  const addSlot = (layer: number, above: Slot[], box?: Box): Slot => {
    const size = box ? sizeOf(box, columns) : { width: 0, height: 0 };
    const slot = { box, above, ...size, centre: 0, top: 0, floor: 0 };
    layers[layer] ??= [];
    layers[layer].push(slot);
    return slot;
  };
  const extendLane = (from: Box, to: Box): Slot[] => {
    const track = tracks.get(from) ?? [];
    const length = to.layer - from.layer;
    while (track.length < length) track.push(addSlot(from.layer + track.length, track.slice(-1)));
    return track.slice(length - 1, length);
  };
  for (const box of boxes) {
    const above = box.needs.filter((need) => hasLane(need, box)).flatMap((need) => extendLane(need, box));
    tracks.set(box, [addSlot(box.layer, above, box)]);
  }
  return { layers, tracks };
}

function placeLayers(layers: Slot[][]): void {
  let top = margin;
  for (const layer of layers) {
    const floor = top + Math.max(...layer.map(({ height }) => height));
    for (const slot of layer) {
      slot.top = top;
      slot.floor = floor;
      slot.centre = meanCentre(slot.above);
    }
    layer.sort((a, b) => a.centre - b.centre);
    spread(layer);
    top = floor + layerGap;
  }
  const slots = layers.flat();
  const left = slots.reduce((least, slot) => Math.min(least, slot.centre - slot.width / 2), Number.POSITIVE_INFINITY);
  for (const slot of slots) slot.centre = Math.round(slot.centre - left + margin);
}

/** A box goes beneath the boxes that lead to it, so that a lane beside a chain does not draw the chain aside. */
function meanCentre(above: Slot[]): number {
  const boxes = above.filter(({ box }) => box);
  const leading = boxes.length ? boxes : above;
  return leading.reduce((sum, { centre }) => sum + centre, 0) / Math.max(1, leading.length);
}

/** Neighbours in a layer that touch, and so move as one. */
interface Cluster {
  slots: Slot[];
  width: number;
  /** The sum, by weight, of where each slot would have the cluster begin. */
  pull: number;
  weight: number;
}

/** Moves a layer's slots apart, in their order and as little as it can. This is the pool adjacent violators algorithm. */
function spread(layer: Slot[]): void {
  const leftOf = ({ pull, weight }: Cluster) => pull / weight;
  const clusters: Cluster[] = [];
  for (const slot of layer) {
    const width = slot.width + boxGap;
    const weight = slot.box ? 1 : 1e-6; // lanes give way to boxes
    let cluster = { slots: [slot], width, pull: weight * (slot.centre - width / 2), weight };
    let before = clusters.at(-1);
    while (before && leftOf(before) + before.width > leftOf(cluster)) {
      cluster = join(before, cluster);
      clusters.pop();
      before = clusters.at(-1);
    }
    clusters.push(cluster);
  }
  for (const cluster of clusters) {
    let left = leftOf(cluster);
    for (const slot of cluster.slots) {
      slot.centre = left + (slot.width + boxGap) / 2;
      left += slot.width + boxGap;
    }
  }
}

function join(left: Cluster, right: Cluster): Cluster {
  return {
    slots: left.slots.concat(right.slots),
    width: left.width + right.width,
    pull: left.pull + right.pull - right.weight * left.width,
    weight: left.weight + right.weight,
  };
}

function rectangleOf({ centre, top, width, height }: Slot): Rectangle {
  return { left: centre - width / 2, top, width, height };
}

function placeSteps(slot: Slot, mostColumns: number): [string, Rectangle][] {
  const names = slot.box?.names ?? [];
  const columns = gridColumns(names.length, mostColumns);
  const frame = rectangleOf(slot);
  const inset = names.length > 1 ? padding : 0;
  return names.map((name, i) => {
    const left = frame.left + inset + (i % columns) * (stepWidth + padding);
    const top = frame.top + inset + Math.floor(i / columns) * (stepHeight + padding);
    return [name, { left, top, width: stepWidth, height: stepHeight }];
  });
}

/** An edge bends only between layers, where there is no box. */
function drawEdge(from: Box, to: Box, tracks: Tracks): Edge {
  const [start, ...lane] = tracks.get(from) ?? [];
  const [end] = tracks.get(to) ?? [];
  if (!start || !end) throw new Error("a box has no slot");
  const marginLane = { centre: margin / 3, top: start.floor + layerGap, floor: end.top - layerGap };
  const passes = hasLane(from, to) ? lane.slice(0, to.layer - from.layer - 1) : [marginLane];

  let path = `M${start.centre} ${start.top + start.height}V${start.floor}`;
  let x = start.centre;
  for (const { centre, top, floor } of [...passes, { ...end, floor: end.top }]) {
    const straight = top - 8;
    const middle = top - layerGap / 2 - 4;
    path += `C${x} ${middle} ${centre} ${middle} ${centre} ${straight}V${floor}`;
    x = centre;
  }
  const arrowhead = "m-4 -6l4 6l4 -6";
  return { from: from.names, to: to.names, path: path + arrowhead };
}
