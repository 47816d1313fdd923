// Builds elements. Strings become text nodes and never markup, and the page's policy forbids any other way.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name === "style") {
      for (const [property, setting] of Object.entries(value)) element.style.setProperty(property, setting);
    } else if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  for (const child of nodes(children)) element.append(child);
  return element;
}

const nodes = (children) => [children].flat(Infinity).filter((child) => child != null && child !== false);

// h("div.card.wide", {title: "..."}, children...) makes an element. The attributes may be left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  return fill(element, children[0]?.constructor === Object ? children.shift() : null, children);
}

export const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const shown = new WeakMap();

// show redraws a node if its data has changed, unless the user is clicking in it or has selected text there.
// It returns whether the node now shows that data.
export function show(node, data, render) {
  const text = JSON.stringify(data);
  const selection = getSelection();
  if (shown.get(node) === text) return true;
  if (node.matches(":active") || (!selection.isCollapsed && node.contains(selection.anchorNode))) return false;
  shown.set(node, text);
  node.replaceChildren(...nodes(render(data)));
  return true;
}

// Folds stay open when their list is redrawn.
const unfolded = new Set();

export function fold(name, summary, content) {
  const ontoggle = (event) => (event.target.open ? unfolded.add(name) : unfolded.delete(name));
  return h("details", { open: unfolded.has(name), ontoggle }, h("summary", summary), content);
}

// marked returns a text with the first matches of a phrase marked, in any case.
export function marked(text, phrase) {
  if (!phrase) return text;
  const most = 100, parts = text.split(new RegExp(`(${phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "iu"));
  return [...parts.slice(0, 2 * most).map((part, at) => (at % 2 ? h("mark", part) : part)), parts.slice(2 * most).join("")];
}

export const empty = (...words) => h("p.empty", words);

export const card = (title, ...children) => h("section.card", h("h2", title), children);

// A column whose heading starts with # holds numbers.
export function table(headings, rows) {
  const cell = (tag, content, column) => h(headings[column].startsWith("#") ? `${tag}.number` : tag, content);
  return h("div.scroll", h("table",
    h("thead", h("tr", headings.map((heading, column) => cell("th", heading.replace(/^#/, ""), column)))),
    h("tbody", rows.map((row) => h("tr", row.map((content, column) => cell("td", content, column)))))));
}

export const bar = (share, color) => h("span.bar", h("span", { style: { width: `${Math.min(share || 0, 1) * 100}%`, background: color ?? "var(--accent)" } }));

export const swatch = (color) => h("span.swatch", { style: { background: color } });

const tones = {
  good: ["succeeded", "healthy", "ready", "leader"],
  busy: ["running", "starting"],
  warn: ["waiting", "stopping", "interrupted", "degraded", "draining", "unconfirmed", "restart", "rollback", "warning", "deadline"],
  bad: ["failed", "failure", "lost", "no_quorum", "unreachable", "refused", "cordoned"],
};

export const pill = (state, tone = Object.keys(tones).find((name) => tones[name].includes(state))) => h(`span.pill.${tone ?? ""}`, state.replace("_", " "));

const tip = document.getElementById("tooltip");

// tooltip shows content beside a point of the window, or hides it if there is none.
export function tooltip(content, x, y) {
  tip.hidden = !content;
  if (!content) return;
  tip.replaceChildren(...nodes(content));
  tip.style.left = "0"; // so that its width does not depend on where it was
  const { clientWidth, clientHeight } = document.documentElement, { offsetWidth: width, offsetHeight: height } = tip;
  const beside = (at, size, room) => Math.max(at + size + 22 > room ? at - size - 14 : at + 14, 8);
  tip.style.left = `${beside(x, width, clientWidth)}px`;
  tip.style.top = `${beside(y, height, clientHeight)}px`;
}

// paint resolves a color of the style sheet, such as var(--text), for a canvas.
export function paint(color) {
  const probe = document.body.appendChild(h("span", { style: { color } }));
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

export const faded = (resolved, alpha) => resolved.replace(")", `, ${alpha})`);

export const palette = (index) => `var(--series-${index % 10})`;
