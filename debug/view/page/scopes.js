// The tree of scopes over a graph's items. A scope here is an unbroken run of items, so that a
// layer's forward and backward parts fold apart, and folding never makes a cycle.

const COMFORTABLE_BOXES = 160;

// Each input stands right before its first user, and each output right after its producer.
function readingOrder(items) {
  const order = new Set();
  const addWithOutputs = (item) => {
    order.add(item);
    for (const user of item.users) {
      if (user.op === 'output' && user.operands[0].producer === item) order.add(user);
    }
  };
  for (const item of items) {
    if (item.op === 'input' && item.users.length > 0) continue;
    for (const {producer} of item.wires) {
      if (producer.op !== 'input' || order.has(producer)) continue;
      producer.path = item.path;
      addWithOutputs(producer);
    }
    addWithOutputs(item);
  }
  for (const item of items) {
    if (item.op === 'output') item.path = item.operands[0].producer.path;
  }
  return order;
}

function buildScopes(items) {
  let backward = null;
  for (const item of items) {
    item.path = (item.scope ?? '').split('/').filter(Boolean);
    // What a backward pass computes again has no forward node, but belongs to that pass.
    if (item.forward) backward = item;
    else if (item.scope !== backward?.scope) backward = null;
    if (backward && item.path.length > 0) item.path[0] += ' (backward)';
  }
  const root = {children: [], members: [], open: true, depth: 0};
  const scopes = [];
  const stack = [root];
  for (const item of readingOrder(items)) {
    const {path} = item;
    let shared = 0;
    while (shared < path.length && stack[shared + 1]?.name === path[shared]) ++shared;
    stack.length = shared + 1;
    for (const name of path.slice(shared)) {
      const parent = stack.at(-1);
      const scope = {name, parent, children: [], members: [], open: false, depth: stack.length};
      parent.children.push(scope);
      scopes.push(scope);
      stack.push(scope);
    }
    item.parent = stack.at(-1);
    item.parent.children.push(item);
    for (const scope of stack) scope.members.push(item);
  }
  openWhatFits(root, scopes);
  return {root, scopes};
}

// Opens whole levels while the drawing stays small.
function openWhatFits(root, scopes) {
  let boxes = root.children.length;
  for (let depth = 1; ; ++depth) {
    const level = scopes.filter((scope) => scope.depth === depth);
    for (const scope of level) boxes += scope.children.length - 1;
    if (level.length === 0 || boxes > COMFORTABLE_BOXES) return;
    for (const scope of level) scope.open = true;
  }
}

// Returns whether anything was folded.
function unfoldAround(item) {
  let folded = false;
  for (let scope = item.parent; scope; scope = scope.parent) {
    folded ||= !scope.open;
    scope.open = true;
  }
  return folded;
}
