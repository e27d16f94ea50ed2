// Clients choose much of the page's text, so it only ever becomes text nodes.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export function withAttributes(made, attributes) {
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  return made;
}

export function shape(tag, attributes, ...children) {
  const made = withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  made.append(...children);
  return made;
}

export const span = (className, ...children) => element("span", className, ...children);
export const code = (text, className = "") => element("code", className, text);
export const keyed = (key, made) => withAttributes(made, { "data-key": key });

// `action` names what status.js does when the button is pressed.
export const button = (action, value, label, attributes = {}) =>
  withAttributes(element("button", "", label), { type: "button", "data-action": action, value, ...attributes });

// Makes the children of `parent` like `fresh`. Nodes are changed in place, so the focus and the selection survive.
export function patchChildren(parent, fresh) {
  const keyOf = (node, index) => `${node.nodeName} ${node.dataset?.key ?? index}`;
  const unused = new Map([...parent.childNodes].map((node, index) => [keyOf(node, index), node]));
  const wanted = fresh.map((node, index) => {
    const old = unused.get(keyOf(node, index));
    unused.delete(keyOf(node, index));
    return old ? patch(old, node) : node;
  });
  wanted.forEach((node, index) => {
    // Moving a node would lose both, so the others move round one that has either.
    const staysPut = () => parent.contains(node) && [document.activeElement, getSelection().anchorNode].some((it) => node.contains(it));
    while (parent.childNodes[index] !== node && staysPut()) parent.childNodes[index].remove();
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
  patchChildren(old, [...fresh.childNodes]);
  return old;
}
