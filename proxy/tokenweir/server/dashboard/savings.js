// The panels about savings: by policy, on trial, and against a holdout.

import { count, milliseconds, moneyIn, percent, plural, sourceOf } from "./format.js";
import { button, byId, disclosure, element, meter, pair, show, table, text } from "./view.js";

const STATE_COLOURS = { passed: "good", moved: "good", unaudited: "warning", returned: "critical", rejected: "quiet" };

export function policies({ policies, totals, stopped_bets, currency }) {
  const money = moneyIn(currency);
  const largest = Math.max(...policies.flatMap((row) => [row.saved, row.shadow_saved].map(Math.abs)));
  const label = (row) => (row.is_rest ? "Not from a policy" : row.name);
  const item = (name, amount, kind) =>
    amount && element("div", "item", pair(name, money(amount)), meter(amount / largest, amount < 0 ? "critical" : kind));
  show("policies",
    policies.map((row) => item(label(row), row.saved, "good")),
    policies.some((row) => row.saved) && element("div", "item total", pair("Total", money(totals.saved))),
    policies.map((row) => item(`${label(row)} (in shadow)`, row.shadow_saved, "quiet")),
    !(largest > 0) && text("quiet", "No policy has saved or lost anything in this period."),
    stopped_bets.map(({ app, policy }) => text("warning",
      `${policy} has stopped betting on a prompt of ${app}, where it lost money. It tries again now and then.`)));
}

export function trials({ trials, currency }, onRequest) {
  const money = (row, name) => moneyIn(currency)(row[`${name}_${currency.toLowerCase()}`]);
  const lines = (first, ...notes) => [text("", first), ...notes.filter(Boolean).map((note) => text("quiet", note))];
  const link = (label, id) => button("link", label, () => onRequest(id));
  const perCall = (format) => ({ per_call: { requested, candidate } }) =>
    [requested, candidate].map((call, at) => text("", at ? "→ " : "", format(call)));
  const disagreements = ({ app, task, disagreements, samples, agreed }) => disagreements.length > 0 && disclosure(
    `${app}/${task}`, `${count(samples - agreed)} disagreed`,
    samples - agreed > disagreements.length && text("", `The latest ${disagreements.length}:`),
    disagreements.map(({ request_id }) => link(request_id, request_id)));
  byId("trials-panel").hidden = !trials.length;
  show("trials", text("quiet", "Since each task was first seen, whatever the period. Pairs are requested model → candidate."), table([
    ["Task", "name", (row) => lines(sourceOf(row), `tools: ${row.tools}, output: ${row.output}`,
      Object.assign(link(row.task, row.example_request_id), { title: "Open an example request" }))],
    ["Models", "name", (row) => [text("", row.model), text("", `→ ${row.candidate ?? "–"}`)]],
    ["State", "prose", (row) => lines(element("span", `badge ${STATE_COLOURS[row.state] ?? ""}`, row.state), row.reason)],
    ["Agreement", "prose", (row) => lines(
      [element("strong", "", percent(row.agreement_percent)), ` of ${plural(row.samples, "sample")}`],
      row.samples && `${percent(row.low_percent)} to ${percent(row.high_percent)}, needs ${percent(row.min_agreement_percent)}`,
      row.agreed_by_judge && `${count(row.agreed_by_judge)} agreed only by a judge`,
      row.own_samples && `${row.model} with itself: ${percent(row.own_agreement_percent)} of ${row.own_samples}`,
      disagreements(row))],
    ["Cost a call", "number", perCall((call) => money(call, "cost"))],
    ["Latency", "number", perCall((call) => milliseconds(call.seconds))],
    ["Spent", "number", (row) => lines(money(row, "spend"), plural(row.requests, "request"))],
    ["Trial cost", "number", (row) => money(row, "trial_cost")],
    ["Saved", "amount", (row) => element("strong", "", money(row, "saved"))],
    ["Possible", "number", (row) => money(row, "possible_saving")],
  ], trials, ""));
}

export function holdout({ holdout }) {
  const both = (name, format) => (row) => `${format(row.with_savings[name])} / ${format(row.held_out[name])}`;
  byId("holdout-panel").hidden = !holdout.length;
  show("holdout", text("quiet", "Pairs are with savings / held out."), table([
    ["App", "name", (row) => row.app],
    ["Measured saving", "amount", (row) => element("strong", "", percent(row.measured_percent))],
    ["95% interval", "number", (row) =>
      row.measured_percent === null ? "too few conversations yet" : `${percent(row.low_percent)} to ${percent(row.high_percent)}`],
    ["Computed", "number", (row) => percent(row.computed_percent)],
    ["Requests", "number", both("requests", count)],
    ["Tokens a reply", "number", both("mean_output_tokens", count)],
    ["Parse failures", "number", both("parse_failure_percent", percent)],
    ["Cut off", "number", both("cut_off_percent", percent)],
  ], holdout, ""));
}
