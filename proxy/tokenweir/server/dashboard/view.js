// Building blocks. Every name from the ledger enters the page as a text node, never as markup.

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.flat().filter((child) => ![null, undefined, false].includes(child)));
  return node;
}

export const byId = (id) => document.getElementById(id);

/** Replaces a panel's content. What the reader had opened or focused stays so across a refresh. */
export function show(id, ...children) {
  const panel = byId(id), all = (selector) => [...panel.querySelectorAll(selector)];
  const opened = all("details[open]").map((node) => node.dataset.key);
  const focused = all("button, summary").find((node) => node === document.activeElement);
  panel.replaceChildren(...children.flat().filter(Boolean));
  for (const node of all("details")) node.open = opened.includes(node.dataset.key);
  all("button, summary").find((node) => node.textContent === focused?.textContent)?.focus({ preventScroll: true });
}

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

export function disclosure(key, summary, ...children) {
  const node = element("details", "", element("summary", "", summary), ...children);
  node.dataset.key = key;
  return node;
}

/**
 * Each column is [heading, class, function from a row to its cell]. Where a table is too narrow,
 * a row shows its first column beside the one of class `amount`, and the others below them.
 */
export function table(columns, rows, whenEmpty, total) {
  if (!rows.length) return text("quiet", whenEmpty);
  const line = (row) => element("tr", "", columns.map(([heading, kind, content]) => {
    const cell = element("td", kind, content(row));
    cell.dataset.heading = heading;
    return cell;
  }));
  return element("div", "scroll", element("table", "",
    element("thead", "", element("tr", "", columns.map(([heading, kind]) => element("th", kind, heading)))),
    element("tbody", "", rows.map(line)),
    total && element("tfoot", "total", line({ ...total, is_total: true }))));
}
