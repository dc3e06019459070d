// A layered layout in near-linear time. Networks are deep and narrow, so the layers flow from top to
// bottom and then on into the next column, like a newspaper.

export const NODE = { width: 132, height: 36 };
export const ROW_PITCH = 54;
export const GUTTER = 72;
const PITCH = NODE.width + 12;
const ASPECT = 1.75;

/**
 * `sources[i]` lists the vertices that vertex i reads, which all come before it.
 * Gives a box for each vertex, with its `row` and `column`, and the size of the whole.
 */
export function layOut(sources) {
  const rows = arrangeRows(sources, assignLayers(sources));
  const boxes = sources.map(() => ({ ...NODE }));
  rows.forEach((vertices, row) => vertices.forEach((vertex) => (boxes[vertex].row = row)));
  const rowWidths = rows.map((vertices) => vertices.length * PITCH);
  let [left, height] = [GUTTER / 2, 0];
  for (const [first, end] of cutIntoColumns(
    rowWidths,
    countCrossings(sources, boxes, rows.length),
  )) {
    const width = rowWidths.slice(first, end).reduce((a, b) => Math.max(a, b));
    const column = { first, end, left, right: left + width, middle: left + width / 2 };
    column.bottom = (end - first + 0.7) * ROW_PITCH;
    for (let row = first; row < end; row++) {
      rows[row].forEach((vertex, place) => {
        const x = column.middle - rowWidths[row] / 2 + place * PITCH + (PITCH - NODE.width) / 2;
        Object.assign(boxes[vertex], { x, y: (row - first + 0.8) * ROW_PITCH, column });
      });
    }
    left = column.right + GUTTER;
    height = Math.max(height, column.bottom + ROW_PITCH / 2);
  }
  return { boxes, rowWidths, width: left - GUTTER / 2, height };
}

/** As early as its sources allow; but a chain that hangs on nothing sits just above its first reader. */
function assignLayers(sources) {
  const layers = [];
  sources.forEach((own, vertex) => {
    layers[vertex] = own.reduce((layer, source) => Math.max(layer, layers[source] + 1), 0);
  });
  const latest = layers.map(() => Infinity);
  const isSideChain = [];
  const readers = new Int32Array(sources.length);
  for (const source of sources.flat()) readers[source]++;
  sources.forEach((own, vertex) => {
    isSideChain[vertex] =
      own.length < 2 && own.every((source) => isSideChain[source] && readers[source] === 1);
  });
  for (let vertex = sources.length - 1; vertex >= 0; vertex--) {
    if (isSideChain[vertex] && latest[vertex] < Infinity) layers[vertex] = latest[vertex];
    for (const source of sources[vertex])
      latest[source] = Math.min(latest[source], layers[vertex] - 1);
  }
  return layers;
}

/** Order each layer by where its sources lie, and wrap one that is too wide. */
function arrangeRows(sources, layerOf) {
  const layers = [];
  layerOf.forEach((layer, vertex) => (layers[layer] ??= []).push(vertex));
  const widest = Math.max(8, Math.ceil(Math.sqrt(sources.length)));
  const position = [];
  const rows = [];
  for (const layer of layers.filter(Boolean)) {
    for (const vertex of layer) {
      const own = sources[vertex];
      position[vertex] = own.length
        ? own.reduce((total, source) => total + position[source], 0) / own.length
        : widest;
    }
    layer.sort((a, b) => position[a] - position[b]);
    for (let start = 0; start < layer.length; start += widest) {
      const row = layer.slice(start, start + widest);
      row.forEach((vertex, place) => (position[vertex] = place - (row.length - 1) / 2));
      rows.push(row);
    }
  }
  return rows;
}

/** For each row, how many vertices above it are read in it or below. */
function countCrossings(sources, boxes, rowCount) {
  const lastRead = boxes.map((box) => box.row);
  sources.forEach((own, vertex) => {
    for (const source of own) lastRead[source] = Math.max(lastRead[source], boxes[vertex].row);
  });
  const crossings = new Int32Array(rowCount + 1);
  boxes.forEach((box, vertex) => {
    crossings[box.row + 1]++;
    crossings[lastRead[vertex] + 1]--;
  });
  for (let row = 1; row <= rowCount; row++) crossings[row] += crossings[row - 1];
  return crossings;
}

/** Ranges of rows that fill a screen's shape, cut where few edges cross. */
function cutIntoColumns(rowWidths, crossings) {
  const total = rowWidths.length;
  const typicalWidth = rowWidths.toSorted((a, b) => a - b)[Math.floor(total * 0.95)] + GUTTER;
  const length = Math.max(
    12,
    Math.ceil(1.1 * Math.sqrt((total * typicalWidth) / (ROW_PITCH * ASPECT))),
  );
  const ranges = [];
  for (let first = 0; first < total;) {
    let end = Math.min(total, first + length);
    if (end < total) {
      for (let row = end - 1; row > first + length * 0.7; row--)
        if (crossings[row] < crossings[end]) end = row;
    }
    ranges.push([first, end]);
    first = end;
  }
  return ranges;
}
