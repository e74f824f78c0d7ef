// The team as a tree, with the agents that are at work lit.

import { each, h } from "./dom.js";

export function treeView({ activity, running }) {
  const working = running ? activity.working : [];
  const branch = (node) => {
    const tags = [!node.traits.transfers && node.kind.replace("_", " "), node.link !== "member" && node.link];
    const row = h(
      `div.node.${activity.colour(node.name)}`,
      {
        key: node.name,
        title: [node.description, node.when, ...node.facts].filter(Boolean).join("\n"),
        class: working.flat().includes(node.name) && "on-path",
        "aria-current": working.some((chain) => chain.at(-1) === node.name),
      },
      h("span.dot"),
      h("b", node.name),
      each(tags, (tag) => tag && h("span.tag", tag)),
      h("span.facts", [node.when, ...node.facts].filter(Boolean).join(" · ")),
    );
    return h("li", row, node.children.length > 0 && h("ul", each(node.children, branch)));
  };
  return h("ul#tree", branch(activity.root));
}
