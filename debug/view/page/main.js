// The state of the page. Its data, from html.cc, is a list of graphs, of which the first is the
// whole and the others are subgraphs. Each has a list of items: inputs, nodes and outputs. A diff
// has the items of both sides in one list.

// Turns the indices in a graph's data into references.
function link(graph, graphs) {
  const {items} = graph;
  const resolve = (operands) => operands.map(([index, result]) => ({producer: items[index], result}));
  for (const item of items) item.users = [];
  for (const item of items) {
    item.graph = graph;
    item.operands = resolve(item.operands);
    item.forward = items[item.forward];
    for (const [name, index] of Object.entries(item.subgraphs ?? {})) {
      item.subgraphs[name] = Object.assign(graphs[index], {holder: item, name});
    }
    item.wires = wiresInto(item, item.oldOperands && resolve(item.oldOperands));
    for (const producer of new Set(item.wires.map((wire) => wire.producer))) producer.users.push(item);
    item.words = [item.op, item.text, item.scope, item.source, item.madeBy, item.change]
        .join(' ').toLowerCase();
  }
}

// A changed item has the wires of both sides.
function wiresInto(item, oldOperands) {
  if (!oldOperands) return item.operands.map(({producer}) => ({producer, change: item.change}));
  const wires = (operands, others, change) => operands.map(({producer}, i) => (
    {producer, change: others[i]?.producer === producer ? undefined : change}));
  return [...wires(item.operands, oldOperands, 'added'), ...wires(oldOperands, item.operands, 'removed')];
}

class Page {
  constructor(data) {
    this.data = data;
    this.colors = new Map(data.colors);
    for (const graph of data.graphs) link(graph, data.graphs);
    this.items = data.graphs.flatMap((graph) => graph.items);
    this.changes = this.items.filter((item) => item.change);
    this.hasChanges = this.changes.length > 0;
    this.found = new Set();
    this.drawing = new Drawing(this);
    document.title = data.title;
    this.listen();
    this.show(data.graphs[0]);
    const keys = Object.keys(OVERLAYS).filter((key) => this.items.some((item) => key in item));
    setChildren(byId('overlay'), html('option', {value: ''}, 'Element type'),
                keys.map((key) => html('option', {value: key}, OVERLAYS[key].name)));
    byId('overlay').hidden = this.hasChanges;
    this.shade(keys.find((key) => key !== 'memory') ?? '');
    if (this.hasChanges) this.select(this.changes[0]);
  }

  dtypeOf(item) { return item.types[0]?.split('[')[0]; }
  colorOf(item) { return this.colors.get(this.dtypeOf(item)) ?? 'white'; }

  dtypeCounts(items) {
    const counts = new Map();
    for (const item of items) counts.set(this.dtypeOf(item), (counts.get(this.dtypeOf(item)) ?? 0) + 1);
    return [...this.colors.keys()].filter((d) => counts.has(d)).map((d) => [d, counts.get(d)]);
  }

  show(graph) {
    this.graph = graph;
    this.selected = null;
    graph.tree ??= buildScopes(graph.items);
    this.showHeader();
    showDetails(this);
    this.layOutAfresh();
  }

  layOutAfresh() {
    this.drawing.redraw(layOut(this.graph.tree.root));
    this.drawing.fit(READABLE_ZOOM);
  }

  showHeader() {
    const {graph, data} = this;
    const nameOf = ({holder, name}) => (holder ? `${name} of ${holder.name} ${holder.op}` : data.title);
    const trail = [html('span', {}, nameOf(graph))];
    for (let inner = graph; inner.holder; inner = inner.holder.graph) {
      const {holder} = inner;
      trail.unshift(html('button', {class: 'link', onclick: () => this.select(holder)}, nameOf(holder.graph)));
    }
    setChildren(byId('trail'), trail);
    byId('summary').textContent = data.difference ?? countNodes(graph.items);
    byId('scope-buttons').hidden = graph.tree.scopes.length === 0;
    const marks = this.hasChanges ? ['added', 'removed', 'changed'] : [];
    setChildren(byId('legend'), this.dtypeCounts(graph.items).map(([dtype]) => typeChip(this, dtype)),
                marks.map((mark) => html('span', {class: `chip ${mark}`}, mark)));
  }

  select(item) {
    if (item && item.graph !== this.graph) this.show(item.graph);
    this.selected = item;
    this.drawing.redraw(item && unfoldAround(item) ? layOut(this.graph.tree.root) : undefined);
    if (item) this.drawing.reveal(this.drawing.layout.boxOf.get(item));
    showDetails(this);
  }

  // The scope's top stays where it is on the screen.
  toggle(scope) {
    const {drawing} = this;
    const topOf = ({boxOf, rows, frames}) => (
      scope.open ? frames.find((frame) => frame.scope === scope).top : rows[boxOf.get(scope).row].y);
    const offset = drawing.y - topOf(drawing.layout);
    scope.open = !scope.open;
    const layout = layOut(this.graph.tree.root);
    drawing.y = topOf(layout) + offset;
    drawing.redraw(layout);
  }

  setAllOpen(open) {
    for (const scope of this.graph.tree.scopes) scope.open = open;
    this.layOutAfresh();
  }

  // By one of OVERLAYS, or with '' by element type.
  shade(key) {
    byId('overlay').value = key;
    byId('legend').hidden = key !== '';
    this.overlay = key ? new Overlay(key, this.items) : null;
    this.search(byId('search').value);
  }

  // Finds the items that hold every word, in all graphs. One whose name is the query comes first.
  search(query) {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    const holdsAll = (item) => words.every((word) => item.words.includes(word));
    const found = words.length > 0 ? this.items.filter(holdsAll) : [];
    const isNamed = (item) => item.name === query.trim();
    this.found = new Set([...found.filter(isNamed), ...found]);
    this.listed = words.length > 0 ? [...this.found] : this.overlay?.ranked ?? this.changes;
    const title = words.length > 0 ? counted(found.length, 'result') :
                  this.overlay ? `${this.overlay.name}, the most first` :
                                 this.hasChanges && counted(this.changes.length, 'change');
    showList(this, title, this.listed);
    this.drawing.redraw();
  }

  // Selects the next or the previous search result or change.
  step(direction) {
    const {listed} = this;
    if (listed.length === 0) return;
    const current = listed.indexOf(this.selected);
    this.select(listed.at(current < 0 ? Math.min(direction, 0) : (current + direction) % listed.length));
  }

  listen() {
    const {drawing} = this;
    const search = byId('search');
    search.oninput = () => this.search(search.value);
    byId('overlay').onchange = (event) => this.shade(event.target.value);
    byId('fold-all').onclick = () => this.setAllOpen(false);
    byId('unfold-all').onclick = () => this.setAllOpen(true);
    byId('zoom-in').onclick = () => drawing.zoomBy(1.3);
    byId('zoom-out').onclick = () => drawing.zoomBy(1 / 1.3);
    byId('fit').onclick = () => drawing.fit();
    byId('canvas').onclick = (event) => {
      if (event.target === byId('canvas')) this.select(null);
    };
    const arrows = {ArrowLeft: [-80, 0], ArrowRight: [80, 0], ArrowUp: [0, -80], ArrowDown: [0, 80]};
    addEventListener('keydown', (event) => {
      if (event.key === 'Enter' && event.target.tagName !== 'BUTTON') this.step(event.shiftKey ? -1 : 1);
      else if (event.target === search || event.target === byId('overlay')) return;
      else if (event.key === '/') search.focus();
      else if (event.key === 'Escape') this.select(null);
      else if (event.key in arrows) drawing.panBy(...arrows[event.key]);
      else return;
      event.preventDefault();
    });
  }
}

new Page(JSON.parse(byId('data').textContent));
