// Updates the page in place.

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

// Edits `node` into `wanted`. Nodes that stay keep their focus, scroll, selection and typed text.
function morph(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  if (node.isEqualNode(wanted)) return;
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  morphChildren(node, wanted);
}

function morphChildren(parent, wanted) {
  const spare = new Map();
  for (const child of parent.childNodes) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const children = [...wanted.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();

  // Moving a node drops its focus and selection, so the others move around the one in use.
  const inUse = [document.activeElement, getSelection().anchorNode];
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next || (child.parentNode === parent && inUse.some((n) => child.contains(n)))) {
      next = child.nextSibling;
    } else {
      parent.insertBefore(child, next);
    }
  }
}

// Morphs `root`. If the element in focus is on screen, it stays at the same height.
export function update(root, wanted) {
  const focused = document.activeElement;
  const { top, bottom } = focused.getBoundingClientRect();
  morph(root, wanted);
  if (root.contains(focused) && bottom > 0 && top < innerHeight) {
    scrollBy(0, focused.getBoundingClientRect().top - top);
  }
}
