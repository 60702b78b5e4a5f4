// Single requests: the costliest, and all that the ledger holds about one.

import { read } from "./api.js";
import { count, exactMoneyIn, momentIn, moneyIn, plural, sourceOf } from "./format.js";
import { button, byId, element, show, table, text } from "./view.js";

export function costliest({ costliest, currency, timezone }, onRequest) {
  show("costliest", table([
    ["Time", "", (row) => button("link", momentIn(timezone)(row.time), () => onRequest(row.request_id))],
    ["App / scene", "name", sourceOf],
    ["Model", "name", (row) => row.model],
    ["Input", "number", (row) => count(row.input_tokens)],
    ["Output", "number", (row) => count(row.output_tokens)],
    ["Cost", "amount", (row) => moneyIn(currency)(row.cost)],
  ], costliest, "The ledger holds no priced request from this period."));
}

export async function openRequest(id, timezone) {
  try {
    // A URL drops such a segment, and the proxy would book what is left as a request of an app's.
    if (/^\.{0,2}$/.test(id)) throw new Error("Paste the x-tokenweir-request-id of a reply.");
    const { calls } = await read(`requests/${encodeURIComponent(id)}`);
    show("request-body", calls.flatMap((row) => call(row, timezone)));
  } catch (error) {
    show("request-body", text("", error.message));
  }
  byId("request").showModal();
}

function status({ status, outcome, attempts, upstream }) {
  if (!attempts) return `${status}, with no call to a vendor`;
  const isVendors = outcome === "ok" || outcome === "upstream_error";
  return `${status}${isVendors ? " from" : ", calling"} ${upstream}, after ${plural(attempts, "attempt")}`;
}

function cost(row) {
  if (row.cost === null) return "unpriced";
  const money = exactMoneyIn(row.currency);
  const dollars = row.currency === "USD" ? "" : ` (${exactMoneyIn("USD")(row.cost_usd)})`;
  const direct = row.baseline === null ? "" : `, against ${money(row.baseline)} direct`;
  return `${money(row.cost)}${dollars}${direct}${row.estimated ? " (estimated)" : ""}`;
}

function call(row, timezone) {
  const { policies = {}, decisions = {}, saved, shadow_saved, flags = [], tools = [] } = row.details;
  const listed = (values, between) => Object.entries(values ?? {}).map((each) => each.join(between)).join(", ");
  const facts = {
    Time: momentIn(timezone)(row.time),
    App: [row.team, sourceOf(row)].filter(Boolean).join(": "),
    Model: row.model === row.requested_model ? row.model : `${row.model}, for ${row.requested_model}`,
    Outcome: [`${row.outcome} in ${row.seconds.toFixed(2)} s`, ...flags].join(", "),
    Status: row.status && status(row),
    "Vendor's request id": row.vendor_request_id,
    Tokens: `${count(row.input_tokens)} in (${count(row.cached_tokens)} cached), ${count(row.output_tokens)} out`,
    "Also billed": listed(row.units, " "),
    Cost: cost(row),
    "Why nothing was saved": row.why_no_saving,
    Tags: listed(row.tags, "="),
    "Tools called": tools.join(", "), "End user": row.end_user, Session: row.session, Trace: row.trace_id,
  };
  return [
    element("h3", "", row.kind === "request" ? row.request_id : `The proxy's own call, for ${row.kind}`),
    ...Object.entries(facts).filter(([, value]) => value).map(([name, value]) => text("", element("span", "quiet", `${name}: `), value)),
    table([
      ["Policy", "", ([name]) => name],
      ["Acted", "", ([name]) => (name in policies ? "yes" : "no")],
      ["Why", "prose", ([, reason]) => reason],
      ["Saved", "amount", ([name]) => exactMoneyIn(row.currency)(saved[name] ?? shadow_saved[name])],
    ], Object.entries({ ...policies, ...decisions }), ""),
  ];
}
