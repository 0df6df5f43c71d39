// A minimal virtual DOM. `h` builds virtual nodes and `patchChildren` applies only the differences,
// so focus, selection and scroll position survive updates. Text is never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const propsByNode = new WeakMap();
let renderRoot = () => {};
let isRenderScheduled = false;

/** Hyperscript: h("a.button", { href }, "text"). A null or false child becomes an empty text node. */
export function h(selector, ...args) {
  const [tag, ...classes] = selector.split(".");
  const props = args[0]?.constructor === Object && !args[0].tag ? { ...args.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag: tag || "div", props, children: args };
}

export function patchChildren(parent, children) {
  const vnodes = children.flat(Infinity);
  vnodes.forEach((vnode, index) => {
    const oldNode = parent.childNodes[index];
    const node = isMatch(oldNode, vnode) ? oldNode : (findKeyedSibling(oldNode, vnode) ?? createNode(parent, vnode));
    if (!oldNode || (node !== oldNode && hasKeyedMatch(oldNode, vnodes))) parent.insertBefore(node, oldNode ?? null);
    else if (node !== oldNode) oldNode.replaceWith(node);
    if (vnode?.tag) updateElement(node, vnode);
    else if (node.data !== toText(vnode)) node.data = toText(vnode);
  });
  while (parent.childNodes.length > vnodes.length) parent.lastChild.remove();
}

export function mount(root, render) {
  renderRoot = () => {
    const focusedElement = document.activeElement;
    patchChildren(root, [render()]);
    // Moving a node clears its focus.
    if (document.activeElement === document.body) focusedElement.focus({ preventScroll: true });
  };
  renderRoot();
}

/** Called automatically after every event handler and every request. */
export function scheduleRender() {
  if (isRenderScheduled) return;
  isRenderScheduled = true;
  queueMicrotask(() => {
    isRenderScheduled = false;
    renderRoot();
  });
}

const toText = (vnode) => (vnode == null || vnode === false ? "" : String(vnode));

function isMatch(node, vnode) {
  if (!vnode?.tag) return node?.nodeType === Node.TEXT_NODE;
  return node?.localName === vnode.tag && propsByNode.get(node).key === vnode.props.key;
}

// A keyed node is moved to the new index of its virtual node instead of being recreated.
const hasKeyedMatch = (node, vnodes) => vnodes.some((vnode) => vnode?.props?.key && isMatch(node, vnode));

function findKeyedSibling(node, vnode) {
  while (vnode?.props?.key && (node = node?.nextSibling)) if (isMatch(node, vnode)) return node;
}

function createNode(parent, vnode) {
  if (!vnode?.tag) return document.createTextNode("");
  const isSvg = vnode.tag === "svg" || parent.namespaceURI === SVG_NAMESPACE;
  return isSvg ? document.createElementNS(SVG_NAMESPACE, vnode.tag) : document.createElement(vnode.tag);
}

function updateElement(element, { props, children }) {
  const oldProps = propsByNode.get(element);
  propsByNode.set(element, props);
  patchChildren(element, children);
  for (const name in { ...oldProps, ...props }) {
    const value = props[name];
    if (name === "value" || name === "checked") {
      if (element[name] !== value) element[name] = value ?? "";
    } else if (value === oldProps?.[name] || name === "key") {
      continue;
    } else if (name.startsWith("on")) {
      element[name] = value && ((event) => (value(event), scheduleRender()));
    } else if (name === "style") {
      element.style.cssText = value ?? "";
    } else if (value == null || (value === false && !name.startsWith("aria-"))) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value);
    }
  }
  if (!oldProps && props.autofocus) element.focus();
}
