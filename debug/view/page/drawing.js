// Shows a layout and moves over it. Only the rows near the window have elements, so the size of a
// graph does not slow it down.

const MIN_ZOOM = 0.06;
const MAX_ZOOM = 2.5;
const READABLE_ZOOM = 0.85;
const TEXT_ZOOM = 0.25;

class Drawing {
  // `page` gives the colours, the selection and the search's results, and gets the clicks.
  constructor(page) {
    this.page = page;
    this.canvas = byId('canvas');
    this.x = 0;  // the point of the layout in the middle of the window
    this.y = 0;
    this.zoom = 1;
    this.listen();
  }

  get width() { return byId('stage').clientWidth; }
  get height() { return byId('stage').clientHeight; }

  // Call after a change of the layout, the selection or the search.
  redraw(layout = this.layout) {
    this.layout = layout;
    this.drawn = null;
    this.overview = null;
    this.moveTo(this.x, this.y);
  }

  fit(leastZoom = MIN_ZOOM) {
    const {left, right, height} = this.layout;
    const zoom = Math.min(this.width / (right - left + 60), this.height / (height + 60));
    this.zoom = clamp(zoom, leastZoom, 1.2);
    const tooTall = this.height / (height + 60) < this.zoom;
    // The first rows of a wide graph may lie far from its middle.
    const places = this.layout.rows.filter((row) => row.y < this.height / this.zoom)
        .flatMap((row) => row.cells.filter((cell) => cell.kind === 'box').map((cell) => cell.x));
    const tooWide = (right - left) * this.zoom > this.width && places.length > 0;
    this.moveTo(tooWide ? places.sort((a, b) => a - b)[places.length >> 1] : (left + right) / 2,
                tooTall ? this.height / this.zoom / 2 - 30 : height / 2);
  }

  // Brings a box into the window, unless it is readable there already.
  reveal(box) {
    const y = this.layout.rows[box.row].y + BOX_HEIGHT / 2;
    const inSight = (Math.abs(box.x - this.x) + box.width / 2) * this.zoom < this.width / 2 &&
                    (Math.abs(y - this.y) + BOX_HEIGHT) * this.zoom < this.height / 2;
    if (inSight && this.zoom >= READABLE_ZOOM / 2) return;
    this.zoom = Math.max(this.zoom, READABLE_ZOOM);
    this.moveTo(box.x, y);
  }

  // Keeps the point that is (dx, dy) pixels from the middle where it is.
  zoomBy(factor, dx = 0, dy = 0) {
    const zoom = clamp(this.zoom * factor, MIN_ZOOM, MAX_ZOOM);
    const shift = 1 / this.zoom - 1 / zoom;
    this.zoom = zoom;
    this.moveTo(this.x + dx * shift, this.y + dy * shift);
  }

  panBy(dx, dy) { this.moveTo(this.x + dx / this.zoom, this.y + dy / this.zoom); }

  moveTo(x, y) {
    const {layout, zoom, width, height, drawn} = this;
    this.x = clamp(x, layout.left, layout.right);
    this.y = clamp(y, 0, layout.height);
    byId('world').setAttribute('transform',
        `translate(${width / 2 - this.x * zoom} ${height / 2 - this.y * zoom}) scale(${zoom})`);
    const reach = height / zoom / 2 + 2 * BOX_HEIGHT;
    const withText = zoom >= TEXT_ZOOM;
    if (drawn?.withText !== withText || this.y - reach < drawn.top || this.y + reach > drawn.bottom) {
      this.drawn = {top: this.y - 2 * reach, bottom: this.y + 2 * reach, withText};
      this.drawRows();
    }
    this.drawOverview();
  }

  drawRows() {
    const {top, bottom} = this.drawn;
    const rows = this.layout.rows.filter((row) => row.y > top - 4 * BOX_HEIGHT && row.y < bottom);
    setChildren(
        byId('world'),
        this.layout.frames.filter((f) => f.bottom > top && f.top < bottom).map((f) => this.drawFrame(f)),
        rows.flatMap((row) => row.wires.map((wire) => this.drawWire(wire))),
        rows.flatMap((row) => row.cells.filter((c) => c.subject).map((c) => this.drawCell(c, row))));
  }

  drawFrame({scope, title, left, right, top, bottom}) {
    const onclick = () => this.page.toggle(scope);
    return svg('g', {class: 'frame'},
        svg('rect', {x: left, y: top, width: right - left, height: bottom - top, rx: 9}),
        this.drawn.withText && svg('text', {x: left + FRAME_PADDING, y: top + 17, onclick}, title));
  }

  drawWire({from, to, source, change}) {
    const {rows, boxOf} = this.layout;
    const selected = boxOf.get(this.page.selected);
    const leadsToSelected = to.kind === 'bend' && selected?.sources.has(source) &&
        to.row < selected.row && selected.row - source.row <= LONGEST_WIRE;
    const lit = source === selected || to === selected || leadsToSelected;
    // A wire leaves and meets a box on the side that it comes from.
    const endAt = (cell, other) => cell.x + clamp((other.x - cell.x) / 4, -cell.width / 3, cell.width / 3);
    const [x0, x1] = [endAt(from, to), endAt(to, from)];
    const [y0, y1] = [rows[from.row].y + BOX_HEIGHT, rows[to.row].y];
    const middle = (y0 + y1) / 2;
    const end = to.kind === 'bend' ? `V${y1}v${BOX_HEIGHT}` : `V${y1}m-3 -5l3 5l3 -5`;
    return svg('path', {
      class: classes('wire', change, lit && 'lit'),
      d: `M${x0} ${y0}C${x0} ${middle} ${x1} ${middle - 4} ${x1} ${y1 - 4}${end}`,
    });
  }

  drawCell({kind, subject, x, width, title, subtitle, hasFarUsers}, row) {
    const {page} = this;
    const text = (name, y, content) => this.drawn.withText && svg('text', {class: name, y}, content);
    const rect = (name, margin, more) => svg('rect', {
      class: name, x: -width / 2 - margin, y: -margin, width: width + 2 * margin,
      height: BOX_HEIGHT + 2 * margin, rx: 7 + margin, ...more,
    });
    const group = (name, ...children) => svg('g', {
      class: classes('box', name), transform: `translate(${x} ${row.y})`,
      onclick: () => (subject.children ? page.toggle(subject) : page.select(subject)),
    }, ...children);
    if (kind === 'far') {
      return group('far', rect('body', 0, {y: 20, height: 18, rx: 9, fill: page.colorOf(subject)}),
                   text('name', 33, title), svg('title', {}, `Go to ${subject.text}`));
    }
    const members = subject.members ?? [subject];
    const change = members.length > 1 ? members.some((m) => m.change) && 'changed' : members[0].change;
    const isSelected = members.includes(page.selected);
    const {overlay} = page;
    const amount = overlay?.valueOf(members);
    const box = group(
        classes(overlay && 'shaded', subject.children && 'folded', isPort(subject) && 'port', isSelected && 'selected',
                change || (page.hasChanges && 'same')),
        (isSelected || members.some((member) => page.found.has(member))) && rect('halo', 4),
        subject.children && rect('behind', 0, {transform: 'translate(3 3)'}),
        hasFarUsers && svg('path', {class: 'wire', 'stroke-dasharray': '2 2',
                                    d: `M${width / 2 - 8} ${BOX_HEIGHT}q0 9 12 12`}),
        rect('body', 0, {fill: page.colorOf(members[0]), rx: isPort(subject) ? 1 : 7}),
        subject.children && this.drawShares(members, width),
        text('title', 16, title), text('subtitle', 29, subtitle),
        amount > 0 && text('amount', BOX_HEIGHT + 11, overlay.format(amount)),
        svg('title', {}, subject.text ?? `Unfold ${subject.name}`));
    if (overlay) box.style.setProperty('--shade', overlay.colorOf(members));
    return box;
  }

  // A bar with each element type's share of a folded scope.
  drawShares(members, width) {
    let x = 5 - width / 2;
    return this.page.dtypeCounts(members).map(([dtype, count]) => {
      const share = (width - 10) * count / members.length;
      x += share;
      return svg('rect', {x: x - share, y: 32, width: share, height: 5, fill: this.page.colors.get(dtype)});
    });
  }

  // A strip with the colours of all rows, marks for changes and search results, and the window.
  drawOverview() {
    const strip = byId('overview');
    const [width, height] = [strip.clientWidth, this.height];
    if (width === 0 || height === 0) return;
    const scale = height / this.layout.height;
    const context = strip.getContext('2d');
    const color = (name) => getComputedStyle(strip).getPropertyValue(`--${name}`);
    if (this.overview?.height !== height) {
      Object.assign(strip, {width, height});
      const marks = [];
      for (const row of this.layout.rows) {
        const items = row.cells.filter((cell) => cell.kind === 'box')
            .flatMap(({subject}) => subject.members ?? [subject]);
        const [y, size] = [row.y * scale, Math.max(BOX_HEIGHT * scale, 1)];
        let x = 0;
        for (const [dtype, count] of this.page.dtypeCounts(items)) {
          context.fillStyle = this.page.overlay?.colorOf(items) ?? this.page.colors.get(dtype);
          context.fillRect(x, y, (width - 12) * count / items.length, size);
          x += (width - 12) * count / items.length;
        }
        const mark = items.some((item) => this.page.found.has(item)) ? 'found' :
            items.find((item) => item.change)?.change;
        if (mark) marks.push([mark, y, size]);
      }
      for (const [mark, y, size] of marks) {
        context.fillStyle = color(mark);
        context.fillRect(width - 10, y, 10, Math.max(size, 2));
      }
      this.overview = context.getImageData(0, 0, width, height);
    }
    context.putImageData(this.overview, 0, 0);
    const seen = Math.max(height / this.zoom * scale, 4);
    context.strokeStyle = color('accent');
    context.lineWidth = 2;
    context.strokeRect(1, this.y * scale - seen / 2, width - 2, seen);
  }

  listen() {
    let drag = null;
    let dragged = false;
    this.canvas.onpointerdown = (event) => {
      drag = event;
      dragged = false;
    };
    addEventListener('pointermove', (event) => {
      if (!drag || event.buttons === 0) return;
      const [dx, dy] = [drag.clientX - event.clientX, drag.clientY - event.clientY];
      if (!dragged && Math.hypot(dx, dy) < 4) return;  // an unsteady click
      dragged = true;
      drag = event;
      this.panBy(dx, dy);
    });
    addEventListener('pointerup', () => { drag = null; });
    this.canvas.addEventListener('click', (event) => {
      if (dragged) event.stopPropagation();
      dragged = false;
    }, {capture: true});
    this.canvas.addEventListener('wheel', (event) => {
      event.preventDefault();
      const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
      if (!event.ctrlKey && !event.metaKey) return this.panBy(event.deltaX * unit, event.deltaY * unit);
      const {left, top} = this.canvas.getBoundingClientRect();
      this.zoomBy(Math.exp(-clamp(event.deltaY * unit, -30, 30) / 120),
                  event.clientX - left - this.width / 2, event.clientY - top - this.height / 2);
    }, {passive: false});
    const strip = byId('overview');
    strip.onpointerdown = strip.onpointermove = (event) => {
      if (event.buttons === 0 || drag) return;
      const share = (event.clientY - strip.getBoundingClientRect().top) / this.height;
      this.moveTo(this.x, share * this.layout.height);
    };
    addEventListener('resize', () => this.redraw());
  }
}
