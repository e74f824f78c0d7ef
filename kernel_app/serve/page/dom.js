// Building the page. Text only ever becomes text nodes: nothing here, or anywhere, parses HTML.

export const $ = (id) => document.getElementById(id);

/** h("button.primary", {onclick}, "Send"). Children may be text, nodes, lists of them, or falsy. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

/** Keeps a scrolling box at its end as `content` grows, unless the reader has scrolled up. Returns "go to the end". */
export function stickToEnd(box, content) {
  let stuck = true;
  let top = 0;
  box.addEventListener("scroll", () => {
    stuck = box.scrollHeight - box.scrollTop - box.clientHeight < 40 || (stuck && box.scrollTop >= top);
    top = box.scrollTop;
  });
  const observer = new ResizeObserver(() => stuck && (box.scrollTop = box.scrollHeight));
  observer.observe(content);
  observer.observe(box);
  return () => (stuck = true);
}
