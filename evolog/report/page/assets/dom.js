// Building the page. Strings only ever become text nodes, with control characters spelled out.

const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

function spelled(text) {
  return String(text).replaceAll("\r\n", "\n").replace(CONTROLS, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

function append(node, child) {
  if (Array.isArray(child)) child.forEach((each) => append(node, each));
  else if (isShown(child)) node.append(child instanceof Node ? child : spelled(child));
  return node;
}

function fill(node, ...children) {
  node.replaceChildren();
  return append(node, children);
}

// `h("p.note", {title: "..."}, "text")` makes an element, and `s` one of SVG. Attributes are optional.
const maker = (namespace) => (selector, ...children) => {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElementNS(namespace, tag);
  if (classes.some(Boolean)) node.setAttribute("class", classes.join(" "));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node[name] = value;
    else if (isShown(value)) node.setAttribute(name, spelled(value));
  }
  return append(node, children);
};
const h = maker("http://www.w3.org/1999/xhtml");
const s = maker("http://www.w3.org/2000/svg");
const byId = (id) => document.getElementById(id);

// A tooltip for one of thousands of shapes, made only when the pointer gets there.
const hint = (words) => ({ target }) => fill(target, s("title", words()));

const titled = (title, ...asides) => h("div.titled", h("h2", title), asides);
const note = (...words) => h("p.note", words);
// Only for evolog's own sentences, in which backticks mark a command.
const noteWithCode = (words) => note(words.split("`").map((text, n) => (n % 2 ? h("code", text) : text)));
const badge = (words, tone = "") => h(`span.badge.${tone}`, words);
const key = (kind, words) => h("span.key", h(`i.${kind}`), words);
const facts = (pairs) =>
  h("dl.facts", pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

function choices(names, chosen, choose) {
  const button = (name) =>
    h("button", { "data-focus": name, "aria-pressed": String(name === chosen), onclick: () => choose(name) }, name);
  return h("div.choices", names.map(button));
}

// Figures

// Making a format takes far longer than using one.
const formats = new Map();

function digits(value, options) {
  const name = JSON.stringify(options);
  if (!formats.has(name)) formats.set(name, new Intl.NumberFormat("en-US", options));
  return formats.get(name).format(value).replace("-", "−");
}

const whole = (value) => digits(value, { maximumFractionDigits: 0 });
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const dollars = (amount) => `$${digits(amount, decimals(amount && amount < 1 ? 4 : 2))}`;
const smallDollars = (amount) => `$${digits(amount, { maximumSignificantDigits: 3 })}`;
const decimals = (count) => ({ minimumFractionDigits: count, maximumFractionDigits: count });
const shortId = (id) => id.slice(0, 8);
const shortened = (text, limit) => (text.length > limit ? `${text.slice(0, limit - 1)}…` : text);

function score(value, signed = false) {
  if (value === null) return "n/a";
  const size = Math.abs(value);
  const extreme = size >= 1e7 || (size > 1e-9 && size < 5e-4);
  const form = extreme ? { notation: "scientific", ...decimals(2) } : decimals(size < 100 ? 3 : size < 1000 ? 1 : 0);
  return digits(value, { ...form, signDisplay: signed ? "exceptZero" : "negative" });
}

const interval = (low, high, signed) => `${score(low, signed)} to ${score(high, signed)}`;

// Scales

function extent(values) {
  const known = values.filter(isShown);
  if (!known.length) return [0, 1];
  const low = known.reduce((a, b) => Math.min(a, b));
  const high = known.reduce((a, b) => Math.max(a, b));
  if (low < high) return [low, high];
  return low >= 0 && low <= 1 ? [0, 1] : [low - Math.abs(low) / 2, low + Math.abs(low) / 2];
}

function scoreRange(values) {
  const [low, high] = extent(values);
  return low >= 0 && high <= 1 ? [0, 1] : [low, high];
}

const scale = ([low, high], [from, to]) => (value) => from + ((value - low) / (high - low)) * (to - from);

// Round values that cover a range.
function ticks([low, high], wanted) {
  const power = 10 ** Math.floor(Math.log10((high - low) / wanted));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= (high - low) / wanted / 1.001);
  const first = Math.floor(low / step + 1e-9);
  const length = Math.ceil(high / step - 1e-9) - first + 1;
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)) + 0);
}

function tick(value) {
  const size = Math.abs(value);
  const notation = size >= 1e15 || (size && size < 1e-4) ? "scientific" : size >= 1e3 ? "compact" : "standard";
  return digits(value, { notation, maximumSignificantDigits: 6 });
}
