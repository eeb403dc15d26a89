// Uses a page as a person would, by what is on the screen. view_test.cc appends this file to the
// page, with a call of `report`.

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const textOf = (selector) => one(selector)?.textContent ?? '';
const titles = (kind = '') => all(`.box${kind} .title`).map((title) => title.textContent);

function expect(condition, what) {
  if (!condition) throw new Error(`expected ${what}`);
}

function expectText(selector, ...parts) {
  for (const part of parts) expect(textOf(selector).includes(part), `${part} in ${textOf(selector)}`);
}

function find(selector, text) {
  const found = all(selector).find((element) => element.textContent.includes(text));
  expect(found, `${selector} with ${text}`);
  return found;
}

const box = (title) => find('.box .title', title).parentNode;
const topOf = (title) => box(title).getBoundingClientRect().top;

function middleOf(element) {
  const {left, top, width, height} = element.getBoundingClientRect();
  return {clientX: left + width / 2, clientY: top + height / 2, bubbles: true, cancelable: true};
}

function underPointer(element) {
  const {clientX, clientY} = middleOf(element);
  const hit = document.elementFromPoint(clientX, clientY);
  expect(element.contains(hit), `${element.textContent} to be in sight`);
  return hit;
}

function click(element) {
  if (element.closest('aside')) element.scrollIntoView({block: 'nearest'});
  underPointer(element).dispatchEvent(new MouseEvent('click', middleOf(element)));
}

function search(query) {
  one('#search').value = query;
  one('#search').dispatchEvent(new Event('input'));
}

function press(key, shiftKey = false) {
  one('#search').dispatchEvent(new KeyboardEvent('keydown', {key, shiftKey, bubbles: true}));
}

function expectNoOverlap() {
  const bodies = all('.box .body').map((body) => body.getBoundingClientRect());
  bodies.forEach((a, i) => {
    const overlaps = (b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    expect(a.width > 0 && !bodies.slice(0, i).some(overlaps), 'boxes to stand apart');
  });
}

function drawing() {
  expect(titles().length === 9, 'nine boxes');
  expect(all('.wire').length >= 8, 'wires');
  expectNoOverlap();
  expect(topOf('%x') < topOf('cast') && topOf('cast') < topOf('tanh'), 'a flow from top to bottom');
  const fill = (title) => getComputedStyle(box(title).querySelector('.body')).fill;
  const legend = (dtype) => getComputedStyle(find('#legend .chip', dtype)).backgroundColor;
  expect(fill('tanh') === legend('f16') && fill('%x') === legend('f32'), "the legend's colours");
  expect(legend('f16') !== legend('f32'), 'a colour for each type');
}

function details() {
  click(box('cast'));
  expectText('#details', 'f16[2,3]', 'reason"autocast"', 'model.cc:12', 'layer/in', 'Autocast put');
  click(find('#users button', 'tanh'));
  expectText('.box.selected', 'tanh');
  click(find('#users button', 'multiply'));
  expectText('#origin', 'made bygrad');
  click(find('#origin button', 'tanh'));
  click(find('#operands button', 'cast'));
  expectText('h2', '%1 cast');
}

function foldingAndSearch() {
  click(find('.frame text', 'layer'));
  expect(!titles().includes('tanh') && titles().includes('multiply'), 'the forward part to fold');
  click(box('+ layer'));
  expect(titles().includes('tanh'), 'it to unfold');
  click(one('#fold-all'));
  search('MODEL.cc f16');
  expectText('#list', '2 results');
  press('Enter');
  expectText('.box.selected', 'tanh');
  press('Enter', true);
  expectText('.box.selected', 'cast');
  search('no such thing');
  expectText('#list', '0 results');
  press('Enter');
  search('');
}

function moving() {
  click(one('#fit'));
  const canvas = one('#canvas');
  const start = middleOf(canvas);
  const before = topOf('cast');
  canvas.dispatchEvent(new PointerEvent('pointerdown', start));
  canvas.dispatchEvent(new PointerEvent('pointermove', {...start, clientY: start.clientY + 40, buttons: 1}));
  canvas.dispatchEvent(new PointerEvent('pointerup', start));
  canvas.dispatchEvent(new MouseEvent('click', start));
  expect(Math.abs(topOf('cast') - before - 40) < 1, 'a drag to pan');
  expect(one('.box.selected'), 'a drag to keep the selection');
  const width = () => box('cast').getBoundingClientRect().width;
  const narrow = width();
  canvas.dispatchEvent(new WheelEvent('wheel', {...start, deltaY: -100, ctrlKey: true}));
  expect(width() > 1.1 * narrow, 'the wheel to zoom');
  click(one('#fit'));
}

function subgraphs() {
  click(box('checkpoint'));
  click(find('#attributes button', 'graph of 1 node'));
  expect(titles().join() === '%in,exp,e', 'the body');
  click(one('#trail button'));
  expectText('.box.selected', 'checkpoint');
  search('exp');
  press('Enter');
  expectText('#trail', 'body of %5 checkpoint');
}

function smallGraph() {
  for (const part of [drawing, details, foldingAndSearch, moving, subgraphs]) part();
}

function emptyGraph() {
  expectText('#summary', '0 nodes');
  expectText('#details', 'Click a node');
  click(one('#fit'));
}

function oddNames() {
  const name = String.raw`/script><!-${''}-<script><img src=x onerror=\"document.title=1\">&amp;\\N'\n\xffé\\`;
  expect(document.title === `<${name}`, `the title, not ${document.title}`);
  for (const part of ['#trail', '#transforms', '#inputs', '#outputs']) expectText(part, name);
  click(box('cast'));
  expect(textOf('#origin').split(name).length === 4, 'the name as source, scope and rewrite');
  expect(all('img').length === 0 && all('script').length === 3, 'no new elements');
  expectNoOverlap();
}

function largeGraph() {
  expect(parseInt(textOf('#summary').replace(',', '')) > 2500, `a large graph: ${textOf('#summary')}`);
  expect(all('.box').length < 1000, 'only the boxes nearby');
  search('layer_norm_backward');
  press('Enter', true);
  underPointer(one('.box.selected'));
  expectNoOverlap();
  click(find('#origin button', 'layer_norm'));
  underPointer(one('.box.selected'));
  expectText('.box.selected .title', 'layer_norm');
  const before = textOf('#world');
  one('#overview').dispatchEvent(new PointerEvent('pointerdown', {...middleOf(one('#overview')), buttons: 1}));
  expect(textOf('#world') !== before && titles().length > 5, 'the overview to move the window');
  expectNoOverlap();
}

function largeGraphWithScopes() {
  expect(titles('.folded').length > 0, 'folded scopes at first');
  click(one('#fold-all'));
  click(one('#fit'));
  for (const scope of ['+ block23', '+ block23 (backward)']) {
    expect(titles('.folded').filter((title) => title === scope).length === 1, `${scope} once`);
  }
  click(one('#unfold-all'));
  expect(titles('.folded').length === 0, 'no folded scope');
  largeGraph();
}

function difference() {
  expectText('#summary', '1 added, 1 removed, 4 changed');
  expect(titles('.added').join() === 'cast', 'the new cast');
  expect(titles('.removed').join() === 'slope', 'the lost output');
  expect(one('.wire.added') && one('.wire.removed'), 'old and new wires');
  expectNoOverlap();
  click(find('#list button', 'sum'));
  expectText('#details', 'type, operand 0', 'f16[2] = sum', 'f32[2] = sum');
  click(find('#list button', 'log'));
  expect(titles('.changed').join() === 'log', 'the change in the body');
}

function overlays() {
  const choose = (key) => {
    one('#overlay').value = key;
    one('#overlay').dispatchEvent(new Event('change'));
  };
  const amountOf = (title) => box(title).querySelector('.amount')?.textContent;
  const fillOf = (title) => getComputedStyle(box(title).querySelector('.body')).fill;
  expect(amountOf('tanh') === '2.5 ms' && !amountOf('multiply'), 'the times at first');
  expect(fillOf('tanh') !== fillOf('sum') && fillOf('multiply') === 'rgb(255, 255, 255)', 'shades');
  expectText('#list button', 'tanh');
  click(box('tanh'));
  expectText('#cost', '2.5 ms', '12 B', '4.0e-3');
  choose('memory');
  expect(amountOf('checkpoint') === '24 B', 'the size of a result');
  choose('error');
  expect(amountOf('checkpoint') === 'overflow', 'an infinite error');
  click(one('#fold-all'));
  expect(amountOf('+ layer') === '5.0e-3', 'errors to add up as squares');
  expect(box('+ layer').textContent.includes('f16[2]'), 'the shape that a scope gives');
  choose('');
  expect(!one('.amount') && !one('#legend').hidden, 'the types again');
}

function report(check) {
  const errors = [];
  addEventListener('error', (event) => errors.push(event.message));
  try {
    check();
  } catch (error) {
    errors.push(error.stack);
  }
  document.head.replaceChildren();
  document.body.textContent = errors.length === 0 ? 'passed' : errors.join('\n');
}
