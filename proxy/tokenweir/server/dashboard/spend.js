// The panels about spend: the totals, the month, a day's change, and who spent it.

import { costIn, count, dayName, moneyIn, named, percent, plural, sourceOf, unpricedNote } from "./format.js";
import { button, element, meter, pair, show, table, text } from "./view.js";

const CAUSES = {
  volume: { heading: "Volume", up: "More requests", down: "Fewer requests" },
  size: { heading: "Size", up: "Larger requests", down: "Smaller requests" },
  price: { heading: "Price", up: "Dearer tokens", down: "Cheaper tokens" },
  exchange_rate: { heading: "Exchange rate", up: "A dearer dollar", down: "A cheaper dollar" },
};

/** Marks an amount that leaves out some calls. */
const caveat = (row, cost) => cost !== null && row.unpriced > 0 && element("small", "warning", `+ ${unpricedNote(row)}`);

export function figures({ totals, currency }) {
  const money = moneyIn(currency);
  const figure = (title, value, note, kind = "") =>
    element("div", "figure", text("quiet", title), text(`large ${kind}`, value), text("quiet", note));
  const share = totals.saved_percent === null ? "" : `${percent(totals.saved_percent)} of ${money(totals.baseline)} direct`;
  show("figures",
    figure("Spent", costIn(currency)(totals.cost), [plural(totals.requests, "request"), caveat(totals, totals.cost)]),
    figure("Saved", money(totals.saved), share, totals.saved < 0 ? "critical" : totals.saved > 0 ? "good" : ""),
    totals.shadow_saved && figure("Would save", money(totals.shadow_saved), "by policies in shadow"),
    figure("Tokens per request", count(totals.mean_tokens), totals.p99_tokens ? `99% are under ${count(totals.p99_tokens)}` : ""),
    figure("Vendor cache hits", percent(totals.cache_hit_percent), "of input tokens"));
}

export function month({ month, budgets, apps_in_view, currency }) {
  const money = moneyIn(currency);
  function budget({ owner, name, period, spent, limit, used_percent }) {
    const used = (used_percent ?? 100) / 100;
    return element("div", "item",
      pair([name, element("span", "quiet", ` ${owner}, ${period}`)], `${money(spent)} of ${money(limit)}`),
      meter(used, used >= 1 ? "critical" : used >= 0.8 ? "warning" : ""),
      limit > 0 && Math.abs(used - spent / limit) > 0.002 &&
        element("small", "quiet", `${percent(used_percent)} is used at today's exchange rate, which the limit goes by.`));
  }
  show("month",
    text("large", costIn(currency)(month.spent)),
    caveat(month, month.spent),
    text("quiet", month.forecast === null
      ? "A forecast needs one whole day of priced traffic."
      : `Forecast: ${money(month.forecast)}, at the pace of ${plural(month.whole_days, "whole day")}.`),
    element("h3", "", "Budgets"),
    budgets.length ? budgets.map(budget) : text("quiet", apps_in_view ? "None applies to this filter." : "None is set."));
}

export function change({ change, currency }) {
  const cost = costIn(currency), signed = moneyIn(currency, "exceptZero"), { drivers } = change;
  const sum = (name) => drivers.reduce((total, row) => total + row[name], 0);
  // Digits far below the day's own would only be noise.
  const negligible = Math.min(0.005, Math.max(change.before, change.after) / 1000);
  const part = (value) => signed(Math.abs(value) < negligible ? null : value);
  const parts = Object.keys(CAUSES).filter((name) => name !== "exchange_rate" || drivers.some((row) => row[name]));
  const total = Object.fromEntries(["change", ...parts].map((name) => [name, sum(name)]));
  const before = change.is_partial ? "in the same hours yesterday" : "the day before";
  const trend = change.percent ? `, ${change.percent < 0 ? "down" : "up"} ${percent(Math.abs(change.percent))}` : "";
  const source = (row) => (row.is_total ? "Total" : row.is_rest ? plural(row.count, "other") : sourceOf(row));
  show("change-title", `Why ${dayName(change.day)} changed`);
  show("change",
    text("", element("strong", "", cost(change.after)), ` against ${cost(change.before)} ${before}${trend}.`,
      change.unpriced > 0 && element("span", "warning", ` This leaves out ${unpricedNote(change)}.`)),
    table([
      ["App / scene", "name", source],
      ["Model", "name", (row) => row.model],
      ["Mostly", "prose", (row) => CAUSES[row.cause]?.[row.change > 0 ? "up" : "down"]],
      ...parts.map((name) => [CAUSES[name].heading, "number quiet", (row) => part(row[name])]),
      ["Change", "amount", (row) => element("strong", row.change > 0 ? "critical" : "good", signed(row.change))],
    ], drivers, change.unpriced ? "" : "Nothing changed.", drivers.length > 1 && total));
}

/** `onPick` is null where the names of `by` cannot be filtered by. */
export function breakdown({ breakdowns, groupings, totals, currency }, by, onTab, onPick) {
  const money = moneyIn(currency), rows = breakdowns[by];
  const label = (name) => name.replace(/^tag:/, "tag ");
  function name(row) {
    if (row.is_total || row.is_rest) return row.is_total ? "Total" : "All others";
    return onPick ? button("link", named(row.name), () => onPick(row.name)) : named(row.name);
  }
  show("tabs", groupings.map((each) =>
    Object.assign(button("", `By ${label(each)}`, () => onTab(each)), { role: "tab", ariaSelected: each === by })));
  show("breakdown", table([
    [by[0].toUpperCase() + label(by).slice(1), "name", name],
    ...(by === "user" ? [["Named by", "quiet", (row) => (row.name ? row.named_by : null)]] : []),
    ["Share", "share", (row) => !row.is_total && row.cost !== null && meter(row.cost / totals.cost)],
    ["Spent", "amount", (row) => [element("strong", "", costIn(currency)(row.cost)), caveat(row, row.cost)]],
    ["Direct", "number", (row) => money(row.baseline)],
    ["Saved", "number", (row) => percent(row.saved_percent)],
    ["Requests", "number", (row) => count(row.requests)],
    ["Mean tokens", "number", (row) => count(row.mean_tokens)],
    ...(by === "app" ? [
      ["p99 tokens", "number", (row) => count(row.p99_tokens)],
      ["Suggested cap", "number", (row) => count(row.suggested_cap)],
    ] : []),
    ["Cache hits", "number", (row) => percent(row.cache_hit_percent)],
  ], rows, "No requests in this period.", rows.length > 1 && totals));
}
