// Views return nodes: text, or [tag, attributes, ...children]. Text only ever becomes text; nothing parses HTML.

export const $ = (id) => document.getElementById(id);

/** h("button#send.primary", {onclick}, "Send"). Children are nodes, lists of them made with `each`, or falsy. */
export function h(spec, ...children) {
  const [name, ...classes] = spec.split(".");
  const [tag, id] = name.split("#");
  const given = children[0]?.constructor === Object && !children[0].nodes ? children.shift() : {};
  const attributes = { id, ...given, class: [...classes, given.class].filter(Boolean).join(" ") || null };
  return [tag, attributes, ...children.flatMap((child) => child?.nodes ?? [child]).filter(Boolean)];
}

export const each = (items, view = (node) => node) => ({ nodes: [...items].map(view) });

/** The node that each element was last drawn from. */
const drawn = new WeakMap();
const kindOf = (node) => (typeof node === "string" ? "" : `${node[0]} ${node[1].key ?? node[1].id ?? node[1].class}`);

/** Makes `parent` hold these nodes. What is there is kept if it can be, and with it focus, selection and clicks. */
export function patch(parent, nodes) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), (child) => kindOf(drawn.get(child)));
  const children = nodes.map((node) => spare.get(kindOf(node))?.pop() ?? create(node));
  for (const child of [...spare.values()].flat()) child.remove();
  let next = parent.firstChild;
  children.forEach((child, index) => {
    if (drawn.get(child) !== nodes[index]) redraw(child, nodes[index]);
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  });
}

const create = (node) => (typeof node === "string" ? new Text() : document.createElement(node[0]));

function redraw(element, node) {
  const before = drawn.get(element);
  drawn.set(element, node);
  if (typeof node === "string") return rewrite(element, before ?? "", node);
  const [, attributes, ...children] = node;
  patch(element, children);
  for (const name of Object.keys({ ...before?.[1], ...attributes })) {
    const value = attributes[name];
    if (name === "key" || (name !== "text" && value === before?.[1][name])) continue;
    if (name === "text")
      element.value === value || (element.value = value); // What a field holds.
    else if (name.startsWith("on")) element[name] = value;
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}

/** Leaves the start that is the same alone, since a selection may lie in it. */
function rewrite(text, before, after) {
  let same = after.startsWith(before) ? before.length : 0;
  while (same < before.length && before[same] === after[same]) same++;
  text.replaceData(same, before.length - same, after.slice(same));
}

/** Keeps a scrolling box at its end as `content` grows, unless the reader has scrolled up or selected some of it. */
export function stickToEnd(box, content) {
  let stuck = true;
  let top = 0;
  box.addEventListener("scroll", () => {
    stuck = box.scrollHeight - box.scrollTop - box.clientHeight < 40 || (stuck && box.scrollTop >= top);
    top = box.scrollTop;
  });
  box.addEventListener("toend", () => (stuck = true));
  const selecting = () => !getSelection().isCollapsed && content.contains(getSelection().anchorNode);
  const observer = new ResizeObserver(() => stuck && !selecting() && (box.scrollTop = box.scrollHeight));
  observer.observe(content);
  observer.observe(box);
}

/** The clipboard's own API is missing from a page that is served over plain HTTP to another machine. */
export async function copyText(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const fill = (event) => (event.clipboardData.setData("text/plain", text), event.preventDefault());
  document.addEventListener("copy", fill, { once: true });
  if (!document.execCommand("copy")) throw new Error("The browser does not allow copying.");
}
