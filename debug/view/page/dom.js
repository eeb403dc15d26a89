// Making elements. Text only ever becomes text nodes, so no name in a graph can become markup.

const byId = (id) => document.getElementById(id);

function filled(element, properties, children) {
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith('on')) element[key] = value;
    else if (value !== undefined) element.setAttribute(key, value);
  }
  for (const child of children.flat()) {
    if (child) element.append(child);
  }
  return element;
}

function html(tag, properties, ...children) {
  return filled(document.createElement(tag), properties, children);
}

function svg(tag, properties, ...children) {
  return filled(document.createElementNS(byId('canvas').namespaceURI, tag), properties, children);
}

function setChildren(element, ...children) {
  element.replaceChildren();
  filled(element, {}, children);
}

const isPort = ({op}) => op === 'input' || op === 'output';
const countNodes = (items) => counted(items.filter((item) => !isPort(item)).length, 'node');
const classes = (...names) => names.filter(Boolean).join(' ');
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const counted = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
