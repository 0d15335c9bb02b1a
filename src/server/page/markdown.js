// Markdown becomes nodes and never HTML, so whatever a model writes stays text. An image stays a link.

function element(tag, children = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

const SPAN = /\\([\\`*_#|[\]])|`([^`\n]+)`|\*\*(\S.{0,999}?)\*\*|\*([^\s*][^*\n]*)\*|\b_([^\s_][^_\n]*)_\b|~~([^~\n]+)~~|!?\[([^[\]\n]*)\]\((https?:\/\/[^\s()]+)\)/g;
const FENCE = /^\s*(`{3,}|~{3,})/, HEADING = /^(#{1,6}) +(.*)/, RULE = /^ *([-*_])\1{2,} *$/, QUOTE = /^ *> ?/;
const ITEM = /^ {0,3}([-*+]|\d{1,9}[.)]) +/, TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;
const MAX_DEPTH = 16;

function spans(text) {
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(SPAN)) {
    const [whole, escaped, code, strong, starred, underscored, struck, label, href] = match;
    nodes.push(text.slice(done, match.index));
    done = match.index + whole.length;
    if (escaped) nodes.push(escaped);
    else if (code) nodes.push(element("code", [code]));
    else if (href) nodes.push(element("a", [label || href], { href, title: href, target: "_blank", rel: "noreferrer" }));
    else nodes.push(element(strong ? "strong" : struck ? "del" : "em", spans(strong ?? struck ?? starred ?? underscored)));
  }
  return [...nodes, text.slice(done)];
}

function blocks(lines, depth = 0) {
  if (depth > MAX_DEPTH) return [element("p", [lines.join("\n")])];
  const nodes = [];
  let at = 0;
  const takeWhile = (belongs) => {
    const start = at;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(start, at);
  };
  const startsTable = () => lines[at].includes("|") && TABLE_RULE.test(lines[at + 1] ?? "");
  const row = (line, tag) =>
    element("tr", line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/).map((cell) => element(tag, spans(cell.trim()))));
  const item = () => {
    const marker = lines[at].match(ITEM)[0], first = lines[at++].slice(marker.length);
    const rest = takeWhile((line) => line.startsWith("  ") || !line.trim());
    const indent = new RegExp(`^ {0,${marker.length}}`);
    return element("li", blocks([first, ...rest.map((line) => line.replace(indent, ""))], depth + 1));
  };

  while (at < lines.length) {
    const line = lines[at];
    let match;
    if (!line.trim()) {
      at++;
    } else if ((match = line.match(FENCE))) {
      at++;
      nodes.push(element("pre", [element("code", [takeWhile((each) => !each.trim().startsWith(match[1])).join("\n")])]));
      at++;
    } else if ((match = line.match(HEADING))) {
      nodes.push(element(`h${Math.min(match[1].length + 1, 6)}`, spans(match[2])));
      at++;
    } else if (RULE.test(line)) {
      nodes.push(element("hr"));
      at++;
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((each) => QUOTE.test(each)).map((each) => each.replace(QUOTE, ""));
      nodes.push(element("blockquote", blocks(quoted, depth + 1)));
    } else if ((match = line.match(ITEM))) {
      const start = parseInt(match[1]), items = [];
      while (ITEM.test(lines[at] ?? "") && isNaN(parseInt(lines[at])) === isNaN(start)) items.push(item());
      nodes.push(isNaN(start) ? element("ul", items) : element("ol", items, { start }));
    } else if (startsTable()) {
      at += 2;
      nodes.push(element("table", [row(line, "th"), ...takeWhile((each) => each.includes("|")).map((each) => row(each, "td"))]));
    } else {
      const plain = (each) => each.trim() && ![FENCE, HEADING, RULE, QUOTE, ITEM].some((kind) => kind.test(each));
      nodes.push(element("p", spans(takeWhile((each) => plain(each) && !startsTable()).join("\n"))));
    }
  }
  return nodes;
}

function markdown(text) {
  return element("div", blocks(text.split(/\r?\n/)));
}
