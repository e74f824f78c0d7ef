// Markdown as DOM nodes. HTML stays text, an image becomes a link, and a link is http, https or mailto.

import { h } from "./dom.js";

const MAX_CHARS = 200_000;
const MAX_DEPTH = 12;
const FENCE = /^( {0,3})(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) (.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)]) {1,4}(?=\S)/;
const DIVIDER = /^(?=.*\|)(?=.*-)[ |:-]+$/;

// Each span has a longest length, so that text full of unclosed marks is still read in linear time.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    /(?<image>!?)\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<url>https?:\/\/[!#-;=?-~]{0,2000}[\w/=#-])/,
    /\*\*(?<strong>\S.{0,1000}?)(?<!\s)\*\*(?!\*)/,
    /(?<!\w)__(?<strong2>\S.{0,1000}?)(?<!\s)__(?!\w)/,
    /~~(?<del>\S.{0,1000}?)~~/,
    /(?<![\w*])\*(?<em>[^\s*].{0,1000}?)(?<![\s*])\*(?!\*)/,
    /(?<!\w)_(?<em2>[^\s_].{0,1000}?)(?<!\s)_(?!\w)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "gs",
);

export function markdown(text) {
  if (text.length > MAX_CHARS) return [h("p", text)];
  return blocks(text.replace(/^\t+/gm, (tabs) => "    ".repeat(tabs.length)).split(/\r?\n/), 0);
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [h("p", lines.join("\n"))];
  const nodes = [];
  const source = {
    at: 0,
    peek: (ahead = 0) => lines[source.at + ahead],
    next: () => lines[source.at++],
    takeWhile(test) {
      const start = source.at;
      while (source.at < lines.length && test(lines[source.at])) source.at++;
      return lines.slice(start, source.at);
    },
  };
  while (source.at < lines.length) {
    if (source.peek().trim()) nodes.push((readerFor(source) ?? paragraph)(source, depth));
    else source.next();
  }
  return nodes;
}

function readerFor(source) {
  const line = source.peek();
  if (FENCE.test(line)) return code;
  if (HEADING.test(line)) return heading;
  if (line.length < 200 && RULE.test(line)) return () => source.next() && h("hr");
  if (QUOTE.test(line)) return quote;
  if (ITEM.test(line)) return list;
  if (line.includes("|") && DIVIDER.test(source.peek(1) ?? "")) return table;
}

function paragraph(source) {
  const lines = [source.next(), ...source.takeWhile((line) => line.trim() && !readerFor(source))];
  return h("p", { dir: "auto" }, spans(lines.join("\n")));
}

function heading(source) {
  const [, marks, text] = source.next().match(HEADING);
  return h(`h${Math.min(marks.length + 2, 6)}`, spans(text));
}

function code(source) {
  const [, indent, fence] = source.next().match(FENCE);
  const lines = source.takeWhile((line) => !(line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim())));
  source.next();
  return h("pre", { tabindex: 0 }, h("code", lines.map((line) => outdent(line, indent.length)).join("\n")));
}

function quote(source, depth) {
  const lines = source.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
  return h("blockquote", blocks(lines, depth + 1));
}

function list(source, depth) {
  const start = source.peek().match(ITEM)[2];
  const items = [];
  for (let item; (item = source.peek()?.match(ITEM)) && !item[2] === !start;) {
    const first = source.next().slice(item[0].length);
    const rest = source.takeWhile((line) => !line.trim() || line.search(/\S/) >= item[1].length + 2);
    items.push(h("li", blocks([first, ...rest.map((line) => outdent(line, item[0].length))], depth + 1)));
  }
  return h(start ? "ol" : "ul", { start }, items);
}

function table(source) {
  const cells = (line) =>
    line
      .trim()
      .replace(/^\||(?<!\\)\|$/g, "")
      .split(/(?<!\\)\|/)
      .map((it) => it.trim());
  const head = source.next();
  const sides = cells(source.next()).map((it) => (it.endsWith(":") ? (it.startsWith(":") ? ".center" : ".right") : ""));
  const row = (tag, line) =>
    h(
      "tr",
      cells(line).map((cell, n) => h(tag + (sides[n] ?? ""), spans(cell))),
    );
  const body = source.takeWhile((line) => line.includes("|")).map((line) => row("td", line));
  return h("table", h("thead", row("th", head)), h("tbody", body));
}

const outdent = (line, width) => line.slice(Math.min(width, line.search(/[^ ]|$/)));

function spans(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.push(
      text.slice(end, match.index),
      span(match.groups, (inner) => spans(inner, depth + 1)),
    );
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

function span(found, inside) {
  if (found.escaped) return found.escaped;
  if (found.code) return h("code", found.code);
  if (found.url) return link(found.url, found.url);
  if (found.image) return link(found.target, `[image: ${found.label || found.target}]`);
  if (found.target) return link(found.target, /https?:/.test(found.label) ? found.target : inside(found.label));
  if (found.del) return h("del", inside(found.del));
  const strong = found.strong ?? found.strong2;
  return strong ? h("strong", inside(strong)) : h("em", inside(found.em ?? found.em2));
}

function link(href, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return label;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}
