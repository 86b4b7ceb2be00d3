// Building elements. A child that is not an element becomes a text node, never markup.

const byId = (id) => document.getElementById(id);
const present = (child) => child != null && child !== false && child !== "";

function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(present));
  return element;
}

function configure(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The page's policy forbids the style attribute, and allows the style object.
    else if (name === "style") for (const key in value) element.style.setProperty(key, value[key]);
    else element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

const html = (tag, properties = {}, ...children) =>
  configure(document.createElement(tag), properties, children);
const svg = (tag, properties = {}, ...children) =>
  configure(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
const span = (className, ...children) => html("span", { class: className }, ...children);
const badge = (tone, label, title) => html("span", { class: "badge", "data-tone": tone, title }, label);

// Strokes on a 16 by 16 grid.
const ICONS = {
  loop: "M13.2 9.6A5.4 5.4 0 1 1 12.4 4.8M13 2v3.2H9.8",
  graph: "M1.5 6.2h3.6v3.6H1.5zM10.9 1.8h3.6v3.6h-3.6zM10.9 10.6h3.6v3.6h-3.6zM5.1 8h2.4M10.9 3.6H9.5a2 2 0 0 0-2 2v4.8a2 2 0 0 0 2 2h1.4",
  map: "M2.5 4h11M2.5 8h11M2.5 12h11",
  function: "M6 2.5c-3 0-.5 5.5-3.5 5.5 3 0 .5 5.5 3.5 5.5M10 2.5c3 0 .5 5.5 3.5 5.5-3 0-.5 5.5-3.5 5.5",
  model: "M8 1.8c.5 3.7 2.5 5.7 6.2 6.2-3.7.5-5.7 2.5-6.2 6.2C7.5 10.5 5.5 8.5 1.8 8 5.5 7.5 7.5 5.5 8 1.8z",
  tool: "M3 4l4 4-4 4M8.5 12.5H13",
  prompt: "M2.5 3h11v8H7.5l-3 2.5V11h-2z",
  check: "M3 8.5l3.3 3.3L13 4.5",
  cross: "M4 4l8 8M12 4l-8 8",
  warn: "M8 2.2l6.3 11.1H1.7zM8 6.7v2.8M8 11.4v.1",
  route: "M2 8h4c3 0 2-4 5-4h3M6 8c3 0 2 4 5 4h3M12 2l2 2-2 2",
  flag: "M3.5 14V2.5h9l-2 3 2 3h-9",
  dot: "M8 5.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5z",
  play: "M4.5 2.8v10.4L13 8z",
  pause: "M5 3v10M11 3v10",
  back: "M10 3.5L5.5 8l4.5 4.5",
  forward: "M6 3.5L10.5 8 6 12.5",
  down: "M4 6l4 4 4-4",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.4 10.4l3.3 3.3",
  theme: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a4.9 4.9 0 0 0 7 7z",
  keys: "M1.5 4h13v8.5h-13zM4.5 7h.1M8 7h.1M11.5 7h.1M5.5 10h5",
};

const iconPath = (name) => (Object.hasOwn(ICONS, name) ? ICONS[name] : ICONS.function);
const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: iconPath(name) }));
const tile = (name, tone) => html("span", { class: "tile", "data-tone": tone }, icon(name));
