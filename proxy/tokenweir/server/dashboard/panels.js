// One function for each panel. `data` is the answer of /api/overview.

import {
  button, count, dayName, element, meter, milliseconds, momentIn, moneyIn, named, pair, percent, show, table, text,
} from "./view.js";

const CAUSES = { volume: "More requests", size: "Larger requests", price: "Dearer tokens" };
const FALLS = { volume: "Fewer requests", size: "Smaller requests", price: "Cheaper tokens" };
const STATE_COLOURS = { passed: "good", moved: "good", unaudited: "warning", returned: "critical", rejected: "quiet" };
const sourceOf = (row) => [row.app, row.scene].filter(Boolean).join(" / ");

export function figures({ totals, currency }) {
  const money = moneyIn(currency);
  const figure = (title, value, note, kind = "") =>
    element("div", "figure", text("quiet", title), text(`large ${kind}`, value), text("quiet", note));
  show("figures",
    figure("Spent", money(totals.cost), `${count(totals.requests)} requests`),
    figure("Saved", money(totals.saved), `${percent(totals.saved_percent)} of ${money(totals.baseline)} direct`,
      totals.saved < 0 ? "critical" : "good"),
    totals.shadow_saved && figure("Would save", money(totals.shadow_saved), "by policies in shadow"),
    figure("Tokens per request", count(totals.mean_tokens), `99% are under ${count(totals.p99_tokens)}`),
    figure("Vendor cache hits", percent(totals.cache_hit_percent), "of input tokens"));
}

export function warnings({ unpriced, lost_rows }) {
  show("warnings",
    unpriced.calls && element("div", "problem",
      `${count(unpriced.calls)} calls have no known price, so their cost is missing here.`,
      unpriced.models.length > 0 && " Add this to config.yaml, with the vendor's prices:",
      unpriced.models.length > 0 && element("pre", "", unpriced.yaml)),
    lost_rows && element("div", "problem",
      `${count(lost_rows)} calls are in the totals, but their own rows were lost to a full disk.`));
}

export function days({ days, currency }, onDay) {
  const money = moneyIn(currency);
  const faint = "#8795a533";
  Chart.getChart("days")?.destroy();
  Chart.defaults.color = getComputedStyle(document.getElementById("scope")).color;
  new Chart("days", {
    type: "bar",
    data: {
      labels: days.map((row) => dayName(row.day)),
      datasets: [
        { label: "Spent", data: days.map((row) => row.cost ?? 0), backgroundColor: "#2f74e0" },
        { label: "Going direct", data: days.map((row) => row.baseline ?? 0), backgroundColor: "#8795a555" },
      ],
    },
    options: {
      animation: false,
      maintainAspectRatio: false,
      datasets: { bar: { grouped: false, borderRadius: 3, maxBarThickness: 44 } },
      interaction: { mode: "index", intersect: false },
      onClick: (_, bars) => bars.length && onDay(days[bars[0].index].day),
      scales: {
        x: { grid: { display: false }, ticks: { maxRotation: 0, autoSkipPadding: 24 } },
        y: { border: { display: false }, grid: { color: faint }, ticks: { callback: money, maxTicksLimit: 6 } },
      },
      plugins: {
        legend: { align: "end", labels: { boxWidth: 12 } },
        tooltip: { callbacks: { label: (bar) => `${bar.dataset.label}: ${money(bar.raw)}` } },
      },
    },
  });
}

export function month({ month, budgets, currency }) {
  const money = moneyIn(currency);
  const budget = ({ owner, name, period, spent, limit }) => element("div", "item",
    pair([name, element("span", "quiet", ` ${owner}, ${period}`)], `${money(spent)} of ${money(limit)}`),
    meter(spent / limit, spent >= limit ? "critical" : spent >= 0.8 * limit ? "warning" : ""));
  show("month",
    text("large", money(month.spent)),
    text("quiet", month.forecast === null
      ? "A forecast needs one whole day of traffic."
      : `Forecast: ${money(month.forecast)}, at the last seven days' pace.`),
    element("h3", "", "Budgets"),
    budgets.length ? budgets.map(budget) : text("quiet", "None is set."));
}

export function change({ change, currency }) {
  const [money, signed] = [moneyIn(currency), moneyIn(currency, "exceptZero")];
  const part = (row, name) => signed(Math.abs(row[name]) < Math.abs(row.change) / 50 ? null : row[name]);
  const before = change.is_partial ? "in the same hours yesterday" : "the day before";
  const trend = change.percent === null ? "" : `, ${change.percent < 0 ? "down" : "up"} ${percent(Math.abs(change.percent))}`;
  show("change-title", `Why ${dayName(change.day)} changed`);
  show("change",
    text("", element("strong", "", money(change.after)), ` against ${money(change.before)} ${before}${trend}.`),
    table([
      ["App / scene", "prose", sourceOf],
      ["Model", "", (row) => row.model],
      ["Mostly", "", (row) => (row.change > 0 ? CAUSES : FALLS)[row.cause]],
      ["Volume", "number quiet", (row) => part(row, "volume")],
      ["Size", "number quiet", (row) => part(row, "size")],
      ["Price", "number quiet", (row) => part(row, "price")],
      ["Change", "number", (row) => element("strong", row.change > 0 ? "critical" : "good", signed(row.change))],
    ], change.drivers, "Nothing changed."));
}

export function policies({ policies, stopped_bets, currency }) {
  const money = moneyIn(currency);
  const largest = Math.max(...policies.flatMap((row) => [row.saved, row.shadow_saved].map(Math.abs)));
  const item = (label, amount, kind) =>
    amount && element("div", "item", pair(label, money(amount)), meter(amount / largest, amount < 0 ? "critical" : kind));
  show("policies",
    policies.map((row) => item(row.name, row.saved, "good")),
    policies.map((row) => item(`${row.name} (in shadow)`, row.shadow_saved, "quiet")),
    !(largest > 0) && text("quiet", "No policy has saved or lost anything in this period."),
    stopped_bets.map(({ app, policy }) => text("warning",
      `${policy} has stopped betting on a prompt of ${app}, where it lost money. It tries again now and then.`)));
}

export function breakdown({ breakdowns, totals, currency }, by, onTab, onPick) {
  const money = moneyIn(currency);
  show("tabs", Object.keys(breakdowns).map((name) =>
    Object.assign(button("", `By ${name}`, () => onTab(name)), { role: "tab", ariaSelected: name === by })));
  show("breakdown", table([
    [by[0].toUpperCase() + by.slice(1), "", (row) =>
      by === "user" ? named(row.name) : button("link", named(row.name), () => onPick(row.name))],
    ...(by === "user" ? [["Named by", "quiet", (row) => (row.name ? row.named_by : "")]] : []),
    ["Share", "", (row) => meter(row.cost / totals.cost)],
    ["Spent", "number", (row) => element("strong", "", money(row.cost))],
    ["Direct", "number", (row) => money(row.baseline)],
    ["Saved", "number", (row) => percent(row.saved_percent)],
    ["Requests", "number", (row) => count(row.requests)],
    ["Mean tokens", "number", (row) => count(row.mean_tokens)],
    ...(by === "app" ? [
      ["p99 tokens", "number", (row) => count(row.p99_tokens)],
      ["Suggested cap", "number", (row) => count(row.suggested_cap)],
    ] : []),
    ["Cache hits", "number", (row) => percent(row.cache_hit_percent)],
  ], breakdowns[by], "No requests in this period."));
}

export function trials({ trials, currency }, onRequest) {
  const money = (row, name) => moneyIn(currency)(row[`${name}_${currency.toLowerCase()}`]);
  const lines = (first, ...notes) => [text("", first), ...notes.filter(Boolean).map((note) => text("quiet", note))];
  const link = (label, id) => button("link", label, () => onRequest(id));
  const perCall = (format) => ({ per_call: { requested, candidate } }) =>
    [requested, candidate].map((call, at) => text("", at ? "→ " : "", format(call)));
  const disagreements = ({ disagreements, samples, agreed }) => disagreements.length > 0 && element("details", "",
    element("summary", "", `${count(samples - agreed)} disagreed`),
    samples - agreed > disagreements.length && text("", `The latest ${disagreements.length}:`),
    disagreements.map(({ request_id }) => link(request_id, request_id)));
  document.getElementById("trials-panel").hidden = !trials.length;
  show("trials", text("quiet", "Since each task was first seen, whatever the period. Pairs are requested model → candidate."), table([
    ["Task", "prose", (row) => lines(sourceOf(row), `tools: ${row.tools}, output: ${row.output}`,
      Object.assign(link(row.task, row.example_request_id), { title: "Open an example request" }))],
    ["Models", "", (row) => [text("", row.model), text("", `→ ${row.candidate ?? "–"}`)]],
    ["State", "prose", (row) => lines(element("span", `badge ${STATE_COLOURS[row.state] ?? ""}`, row.state), row.reason)],
    ["Agreement", "", (row) => lines(
      [element("strong", "", percent(row.agreement_percent)), ` of ${count(row.samples)} samples`],
      row.samples && `${percent(row.low_percent)} to ${percent(row.high_percent)}, needs ${percent(row.min_agreement_percent)}`,
      row.agreed_by_judge && `${count(row.agreed_by_judge)} agreed only by a judge`,
      row.own_samples && `${row.model} with itself: ${percent(row.own_agreement_percent)} of ${row.own_samples}`,
      disagreements(row))],
    ["Cost a call", "number", perCall((call) => money(call, "cost"))],
    ["Latency", "number", perCall((call) => milliseconds(call.seconds))],
    ["Spent", "number", (row) => lines(money(row, "spend"), `${count(row.requests)} requests`)],
    ["Trial cost", "number", (row) => money(row, "trial_cost")],
    ["Saved", "number", (row) => element("strong", "", money(row, "saved"))],
    ["Possible", "number", (row) => money(row, "possible_saving")],
  ], trials, ""));
}

export function holdout({ holdout }) {
  const both = (name, format) => (row) => `${format(row.with_savings[name])} / ${format(row.held_out[name])}`;
  document.getElementById("holdout-panel").hidden = !holdout.length;
  show("holdout", text("quiet", "Pairs are with savings / held out."), table([
    ["App", "", (row) => row.app],
    ["Measured saving", "number", (row) => element("strong", "", percent(row.measured_percent))],
    ["95% interval", "number", (row) =>
      row.measured_percent === null ? "too few conversations yet" : `${percent(row.low_percent)} to ${percent(row.high_percent)}`],
    ["Computed", "number", (row) => percent(row.computed_percent)],
    ["Requests", "number", both("requests", count)],
    ["Tokens a reply", "number", both("mean_output_tokens", count)],
    ["Parse failures", "number", both("parse_failure_percent", percent)],
    ["Cut off", "number", both("cut_off_percent", percent)],
  ], holdout, ""));
}

export function costliest({ costliest, currency, timezone }, onRequest) {
  show("costliest", table([
    ["Time", "", (row) => button("link", momentIn(timezone)(row.time), () => onRequest(row.request_id))],
    ["App / scene", "prose", sourceOf],
    ["Model", "", (row) => row.model],
    ["Input", "number", (row) => count(row.input_tokens)],
    ["Output", "number", (row) => count(row.output_tokens)],
    ["Cost", "number", (row) => moneyIn(currency)(row.cost)],
  ], costliest, "No priced requests in this period."));
}

export function alerts({ alerts, timezone }) {
  const item = ({ severity, resolved, started, summary }) => element("div", "item",
    pair(element("span", `badge ${resolved ? "quiet" : severity}`, resolved ? `${severity}, resolved` : severity),
      element("span", "quiet", momentIn(timezone)(started))),
    text("", summary));
  show("alerts", alerts.length ? alerts.map(item) : text("quiet", "None in this period."));
}

export function request(calls, timezone) {
  const call = (row) => {
    const money = moneyIn(row.currency);
    const { policies = {}, decisions = {}, saved, shadow_saved, flags = [], tools = [] } = row.details;
    const facts = {
      Time: momentIn(timezone)(row.time),
      App: [row.team, sourceOf(row)].filter(Boolean).join(": "),
      Model: row.model === row.requested_model ? row.model : `${row.model}, for ${row.requested_model}`,
      Outcome: [`${row.outcome} in ${row.seconds.toFixed(2)} s`, ...flags].join(", "),
      Tokens: `${count(row.input_tokens)} in (${count(row.cached_tokens)} cached), ${count(row.output_tokens)} out`,
      "Also billed": Object.entries(row.units).map(([name, value]) => `${name} ${value}`).join(", "),
      Cost: row.cost === null ? "unpriced" : `${money(row.cost)}, against ${money(row.baseline)} direct${row.estimated ? " (estimated)" : ""}`,
      "Tools called": tools.join(", "), "End user": row.end_user, Session: row.session, Trace: row.trace_id,
    };
    return [
      element("h3", "", row.kind === "request" ? row.request_id : `The proxy's own call, for ${row.kind}`),
      ...Object.entries(facts).filter(([, value]) => value).map(([name, value]) => text("", element("span", "quiet", `${name}: `), value)),
      table([
        ["Policy", "", ([name]) => name],
        ["Acted", "", ([name]) => (name in policies ? "yes" : "no")],
        ["Why", "prose", ([, reason]) => reason],
        ["Saved", "number", ([name]) => money(saved[name] ?? shadow_saved[name])],
      ], Object.entries({ ...policies, ...decisions }), ""),
    ];
  };
  show("request-body", calls.flatMap(call));
}
