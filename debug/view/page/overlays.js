// Numbers that nodes may carry, by which the drawing can shade them in the place of their types.

const scaled = (value, step, units) => {
  const power = clamp(Math.floor(Math.log(value) / Math.log(step)), 0, units.length - 1);
  return `${Number((value / step ** power).toPrecision(3))} ${units[power]}`;
};
const added = (values) => values.reduce((total, value) => total + value, 0);

// By the key that an item has them under. Errors of rounding add up as squares.
const OVERLAYS = {
  time: {name: 'Time', total: added, format: (value) => scaled(value, 1000, ['\u00b5s', 'ms', 's'])},
  memory: {name: 'Memory', total: added, format: (value) => scaled(value, 1024, ['B', 'KiB', 'MiB', 'GiB', 'TiB'])},
  error: {
    name: 'Rounding error',
    total: (values) => Math.sqrt(added(values.map((value) => value * value))),
    format: (value) => (value >= 1e100 ? 'overflow' : value === 0 ? '0' : value.toExponential(1)),
  },
};

class Overlay {
  constructor(key, items) {
    this.key = key;
    Object.assign(this, OVERLAYS[key]);
    this.ranked = items.filter((item) => item[key] > 0).sort((a, b) => b[key] - a[key]);
    this.largest = this.ranked[0]?.[key] ?? 0;
  }

  valueOf(items) { return this.total(items.map((item) => item[this.key] ?? 0)); }

  // From white to red. A folded scope is shaded by its share of the whole graph.
  colorOf(items) {
    const whole = items.length > 1 ? this.whole ??= this.valueOf(this.ranked) : this.largest;
    const share = whole > 0 ? Math.sqrt(Math.min(this.valueOf(items) / whole, 1)) : 0;
    return `hsl(${40 - 30 * share} 100% ${100 - 36 * share}%)`;
  }
}
