// A layered layout in about linear time. Each cell stands in a row: a box for an item or a folded
// scope, a bend of a wire that passes the row, or a tag that stands for a distant operand. An open
// scope has its rows to itself, so its frame is a plain rectangle.

const BOX_HEIGHT = 38;
const ROW_GAP = 26;
const FRAME_HEAD = 26;
const FRAME_PADDING = 10;
const LONGEST_WIRE = 32;  // in rows; saved activations would otherwise bury the graph in wires

const shortened = (text) => (text.length > 36 ? `${[...text].slice(0, 35).join('')}\u2026` : text);

function captionsOf(subject) {
  if (subject.children) {
    const last = subject.members.findLast((item) => !isPort(item)) ?? subject.members.at(-1);
    return [`+ ${subject.name}`, `${countNodes(subject.members)} \u2192 ${last.types[0]}`];
  }
  const title = isPort(subject) ? subject.name : subject.op + (subject.subgraphs ? ' {\u2026}' : '');
  return [title, subject.types.join(' ')];
}

function makeCell(kind, width, more) {
  return {kind, width, x: 0, row: 0, above: [], below: [], ...more};
}

// Gives each visible item and folded scope a box. A run is the boxes between two frame edges.
function collectBoxes(scope, layout) {
  let run = null;
  for (const child of scope.children) {
    if (child.open) {
      const frame = {scope: child, firstRun: layout.runs.length};
      layout.frames.push(frame);
      collectBoxes(child, layout);
      frame.lastRun = layout.runs.length - 1;
      run = null;
      continue;
    }
    if (!run) layout.runs.push(run = {boxes: []});
    const [title, subtitle] = captionsOf(child).map(shortened);
    const width = Math.max(64, title.length * 7.3 + 22, subtitle.length * 6.4 + 22);
    const box = makeCell('box', width, {
      subject: child, title, subtitle, run, order: layout.boxes.length,
      sources: new Map(), targets: [],
    });
    run.boxes.push(box);
    layout.boxes.push(box);
    layout.boxOf.set(child, box);
    for (const member of child.members ?? []) layout.boxOf.set(member, box);
  }
}

function connectBoxes(layout) {
  for (const box of layout.boxes) {
    for (const item of box.subject.members ?? [box.subject]) {
      for (const wire of item.wires) {
        const source = layout.boxOf.get(wire.producer);
        if (source === box) continue;
        if (!box.sources.has(source)) source.targets.push(box);
        if (!box.sources.get(source)?.change) box.sources.set(source, wire);
      }
    }
  }
}

// As early as its operands allow, and then as late as its users allow if that shortens the wires.
function assignRows(layout) {
  let rows = 0;
  for (const run of layout.runs) {
    run.firstRow = rows;
    const earlier = (box) => [...box.sources.keys()].filter((s) => s.run === run && s.order < box.order);
    for (const box of run.boxes) {
      box.row = earlier(box).reduce((row, source) => Math.max(row, source.row + 1), run.firstRow);
      rows = Math.max(rows, box.row + 1);
    }
    run.lastRow = rows - 1;
    for (const box of [...run.boxes].reverse()) {
      const users = box.targets.filter((target) => target.order > box.order);
      if (users.length === 0 || earlier(box).length > users.length) continue;
      box.row = users.reduce((row, user) => Math.min(row, user.run === run ? user.row : rows), rows) - 1;
    }
  }
  layout.rows = Array.from({length: rows}, () => ({cells: [], wires: [], head: 0, foot: 0}));
  for (const box of layout.boxes) layout.rows[box.row].cells.push(box);
}

// The wires from one box share their bends.
function routeWires(layout) {
  const add = (cell, row) => {
    cell.row = row;
    layout.rows[row].cells.push(cell);
    return cell;
  };
  const join = (from, to, source, change) => {
    from.below.push(to);
    to.above.push(from);
    const wire = {from, to, source, change};
    layout.rows[from.row].wires.push(wire);
    return wire;
  };
  for (const source of layout.boxes) {
    const trunk = [source];
    const trunkWires = [];
    layout.trunks.push(trunk);
    for (const target of source.targets) {
      const {producer, change} = target.sources.get(source);
      const span = target.row - source.row;
      if (span < 1 || span > LONGEST_WIRE) {
        source.hasFarUsers = true;
        if (target.row === 0) continue;
        const {depth} = source.subject;  // of a folded scope
        const title = shortened(depth ? producer.path.slice(0, depth).join('/') : producer.name);
        const tag = makeCell('far', title.length * 6.4 + 16, {subject: producer, title});
        join(add(tag, target.row - 1), target, source, change);
        continue;
      }
      for (const wire of trunkWires.slice(0, span - 1)) {
        if (wire.change !== change) wire.change = undefined;
      }
      while (trunk.length < span) {
        trunk.push(add(makeCell('bend', 0), source.row + trunk.length));
        trunkWires.push(join(trunk.at(-2), trunk.at(-1), source, change));
      }
      join(trunk[span - 1], target, source, change);
    }
  }
}

const leastDistance = (a, b) => (a.width + b.width) / 2 + (a.width + b.width > 0 ? 18 : 9);

// Puts each cell as near its `wish` as their order and widths allow: cells that would overlap move
// as one block, to the mean of their wishes.
function spread(cells) {
  const blocks = [];
  let offset = 0;
  cells.forEach((cell, i) => {
    if (i > 0) offset += leastDistance(cells[i - 1], cell);
    cell.offset = offset;
    const block = {start: i, end: i + 1, weight: 1, total: cell.wish - offset};
    while (blocks.length > 0 && blocks.at(-1).total / blocks.at(-1).weight > block.total / block.weight) {
      const left = blocks.pop();
      block.start = left.start;
      block.weight += left.weight;
      block.total += left.total;
    }
    blocks.push(block);
  });
  for (const {start, end, weight, total} of blocks) {
    for (let i = start; i < end; ++i) cells[i].x = total / weight + cells[i].offset;
  }
}

function placeColumns(rows) {
  const sweep = (downwards, neighboursOf, reorder) => {
    for (const {cells} of downwards ? rows : [...rows].reverse()) {
      for (const cell of cells) {
        let total = 0;
        let weight = 0;
        for (const other of neighboursOf(cell)) {
          const pull = cell.kind === 'bend' && other.kind === 'bend' ? 4 : 1;  // for straight wires
          total += pull * other.x;
          weight += pull;
        }
        // The slight pull to the middle keeps a tall graph from drifting sideways.
        cell.wish = weight > 0 ? 0.98 * total / weight : cell.x;
      }
      if (reorder) cells.sort((a, b) => a.wish - b.wish);
      spread(cells);
    }
  };
  const both = (cell) => cell.above.concat(cell.below);
  for (let round = 0; round < 4; ++round) {
    sweep(true, (cell) => (cell.above.length > 0 ? cell.above : cell.below), true);
    sweep(false, (cell) => (cell.below.length > 0 ? cell.below : cell.above), true);
  }
  for (let round = 0; round < 10; ++round) sweep(round % 2 === 0, both, round < 4);
}

// Lines up as many successive bends of a wire as the cells beside them allow.
function straighten(layout) {
  for (const {cells} of layout.rows) {
    cells.forEach((cell, i) => Object.assign(cell, {left: cells[i - 1], right: cells[i + 1]}));
  }
  for (const trunk of layout.trunks) {
    for (let start = 1, end = 1; start < trunk.length; start = end) {
      let [low, high, total] = [-Infinity, Infinity, 0];
      for (; end < trunk.length; ++end) {
        const {left, right, x} = trunk[end];
        const from = Math.max(low, left ? left.x + leastDistance(left, trunk[end]) : low);
        const to = Math.min(high, right ? right.x - leastDistance(right, trunk[end]) : high);
        if (from > to && end > start) break;
        [low, high, total] = [from, to, total + x];
      }
      for (let i = start; i < end; ++i) trunk[i].x = clamp(total / (end - start), low, high);
    }
  }
}

function placeRowsAndFrames(layout) {
  const inside = [...layout.frames].reverse();  // inner frames before outer ones
  for (const frame of inside) {
    frame.first = layout.rows[layout.runs[frame.firstRun].firstRow];
    frame.last = layout.rows[layout.runs[frame.lastRun].lastRow];
    frame.head = frame.first.head += FRAME_HEAD;
    frame.foot = frame.last.foot += FRAME_PADDING;
  }
  let y = 0;
  for (const row of layout.rows) {
    row.y = y + row.head;
    y = row.y + BOX_HEIGHT + row.foot + ROW_GAP;
  }
  layout.height = Math.max(y - ROW_GAP, 1);
  const extents = new Map();
  const extentOf = (child) => {
    const box = layout.boxOf.get(child);
    return box ? [box.x - box.width / 2, box.x + box.width / 2] : extents.get(child);
  };
  const union = (all) => all.reduce((a, b) => [Math.min(a[0], b[0]), Math.max(a[1], b[1])]);
  for (const frame of inside) {
    const [left, right] = union(frame.scope.children.map(extentOf));
    frame.title = shortened(`\u2212 ${frame.scope.name}`);
    frame.left = left - FRAME_PADDING;
    frame.right = Math.max(right, left + frame.title.length * 7.3) + FRAME_PADDING;
    frame.top = frame.first.y - frame.head;
    frame.bottom = frame.last.y + BOX_HEIGHT + frame.foot;
    extents.set(frame.scope, [frame.left, frame.right]);
  }
  const cells = layout.rows.flatMap((row) => row.cells);
  [layout.left, layout.right] = union([
    [0, 1], ...extents.values(), ...cells.map(({x, width}) => [x - width / 2, x + width / 2]),
  ]);
}

function layOut(root) {
  const layout = {boxes: [], runs: [], frames: [], trunks: [], boxOf: new Map()};
  collectBoxes(root, layout);
  connectBoxes(layout);
  assignRows(layout);
  routeWires(layout);
  placeColumns(layout.rows);
  straighten(layout);
  straighten(layout);  // the first pass makes room
  placeRowsAndFrames(layout);
  return layout;
}
