// The side panel: what is known about the selection, and a list of changes or search results.

const LIST_PAGE = 200;

const CAST_REASONS = new Map([
  ['"user"', 'The program asked for it.'],
  ['"autocast"', 'Autocast put it there.'],
  ['"promotion"', 'Operands of different types were promoted.'],
  ['"rule"', 'A derivative or a decomposition needs it.'],
]);

function typeChip(page, type) {
  const chip = html('span', {class: 'chip'}, type);
  chip.style.background = page.colors.get(type.split('[')[0]) ?? '';
  return chip;
}

function itemLink(page, item, result = 0) {
  const name = result === 0 ? item.name : `%${Number(item.name.slice(1)) + result}`;
  const amount = page.overlay?.valueOf([item]);
  return html('button', {class: classes('link entry', item.change), onclick: () => page.select(item)},
              html('span', {}, `${name} ${item.op}`),
              amount > 0 && html('span', {class: 'cost'}, page.overlay.format(amount)),
              item.types.length > 0 && typeChip(page, item.types[result]));
}

// The first links, and a button for the next ones.
function linkList(page, items) {
  const list = html('div', {});
  const showFrom = (start) => {
    const end = start + LIST_PAGE;
    for (const item of items.slice(start, end)) list.append(itemLink(page, item));
    if (end >= items.length) return;
    const more = html('button', {onclick: () => { more.remove(); showFrom(end); }},
                      `${items.length - end} more`);
    list.append(more);
  };
  showFrom(0);
  return list;
}

function section(title, id, ...content) {
  return html('section', {id}, html('h3', {}, title), ...content);
}

// Leaves out the rows without a value, and gives nothing if none is left.
function table(title, id, rows) {
  const cells = rows.filter(([, value]) => value)
      .flatMap(([key, value]) => [html('dt', {}, key), html('dd', {}, value)]);
  return cells.length > 0 && section(title, id, html('dl', {}, cells));
}

function describeItem(page, item) {
  const attribute = ([name, value]) => {
    const subgraph = item.subgraphs?.[name];
    return [name, subgraph ? html('button', {class: 'link', onclick: () => page.show(subgraph)},
                                  `Open the ${value}`) : value];
  };
  const links = (title, id, items) => items.length > 0 && section(title, id, linkList(page, items));
  return [
    html('h2', {}, `${item.name} ${item.op}`),
    item.oldText && html('pre', {class: 'removed'}, item.oldText),
    html('pre', {class: item.oldText ? 'added' : item.change}, item.text),
    table('Change', 'change', [
      [item.change, item.change && (item.aspects?.join(', ') ?? 'as a whole')],
      ...(item.notes ?? []).map((note) => ['note', note]),
    ]),
    section('Type', 'types', item.types.flatMap((type) => [typeChip(page, type), ' '])),
    table('Cost', 'cost', Object.entries(OVERLAYS).map(
        ([key, {name, format}]) => [name.toLowerCase(), key in item && format(item[key])])),
    table('Attributes', 'attributes', Object.entries(item.attributes ?? {}).map(attribute)),
    table('Origin', 'origin', [
      ['role', item.role],
      ['source', item.source],
      ['scope', item.scope],
      ['made by', item.madeBy],
      ['gradient of', item.forward && itemLink(page, item.forward)],
      ['why', item.op === 'cast' && CAST_REASONS.get(item.attributes.reason)],
      ['pinned', item.pinned && 'An autocast scope fixed its types.'],
    ]),
    item.operands.length > 0 && section('Operands', 'operands',
        item.operands.map(({producer, result}) => itemLink(page, producer, result))),
    links('Users', 'users', item.users),
  ];
}

function describeGraph(page, graph) {
  const ports = (op, title) => {
    const items = graph.items.filter((item) => item.op === op);
    return items.length > 0 && section(title, `${op}s`, linkList(page, items));
  };
  return [
    html('p', {}, 'Click a node for its details, and a scope to unfold or fold it. ',
         'Drag or scroll to move, and hold Ctrl to zoom.'),
    table('Transforms', 'transforms', graph.transforms.map((name, i) => [`${i + 1}`, name])),
    !page.hasChanges && ports('input', 'Inputs'),
    !page.hasChanges && ports('output', 'Outputs'),
  ];
}

function showDetails(page) {
  const {selected, graph} = page;
  setChildren(byId('details'), selected ? describeItem(page, selected) : describeGraph(page, graph));
  byId('details').scrollTop = 0;
}

function showList(page, title, items) {
  byId('list').hidden = !title;
  setChildren(byId('list'), html('h3', {}, title), linkList(page, items));
}
