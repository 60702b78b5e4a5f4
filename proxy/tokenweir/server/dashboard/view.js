// Building blocks. Every name from the ledger enters the page as a text node, never as markup.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
}

export const show = (id, ...children) =>
  document.getElementById(id).replaceChildren(...children.flat().filter(Boolean));

export const text = (className, ...children) => element("p", className, ...children);

export const pair = (left, right) =>
  element("div", "pair", element("span", "", left), element("span", "number", right));

export function button(className, label, onclick) {
  return Object.assign(element("button", className, label), { type: "button", onclick });
}

export function meter(share, className = "") {
  const fill = element("div", "");
  fill.style.width = `${100 * Math.min(1, Math.abs(share) || 0)}%`;
  return element("div", `meter ${className}`, fill);
}

/** Each column is [heading, class, function from a row to its cell]. */
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return text("quiet", whenEmpty);
  const headings = columns.map(([heading, kind]) => element("th", kind, heading));
  const cells = (row) => columns.map(([, kind, cell]) => element("td", kind, cell(row)));
  const body = element("tbody", "", rows.map((row) => element("tr", "", cells(row))));
  return element("div", "scroll", element("table", "", element("thead", "", element("tr", "", headings)), body));
}

const orDash = (format) => (value) => (value === null || value === undefined ? "–" : format(value));

export const count = orDash((value) => value.toLocaleString("en"));
export const percent = orDash((value) => `${value.toFixed(1)}%`);
export const milliseconds = orDash((seconds) => `${count(Math.round(1000 * seconds))} ms`);
export const named = (name) => name || "(none)";

export function moneyIn(currency, signDisplay = "negative") {
  return orDash((value) => {
    const isSmall = value !== 0 && Math.abs(value) < 0.01;
    const digits = isSmall ? { maximumSignificantDigits: 2 } : {};
    return value.toLocaleString("en", { style: "currency", currency, signDisplay, ...digits });
  });
}

export const dayName = (day) =>
  new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });

export const momentIn = (timeZone) => (seconds) =>
  new Date(seconds * 1000).toLocaleString("en", {
    month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZone,
  });
