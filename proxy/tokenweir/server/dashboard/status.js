// What to know before reading the figures: their period and age, what they lack, and alerts.

import { proxyUrl } from "./api.js";
import { dayName, momentIn, plural } from "./format.js";
import { byId, element, pair, show, text } from "./view.js";

const MAX_ALERTS_AT_TOP = 3;

export function heading(data) {
  show("period", data && `${dayName(data.from, "numeric")} to ${dayName(data.to, "numeric")}`);
  show("scope", data && `${data.currency} · days in ${data.timezone} · as of ${momentIn(data.timezone)(data.as_of)}`);
}

export function notice({ notice }) {
  byId("notice").hidden = !notice;
  show("notice", notice);
}

/** `old` is the answer that is still on the page, if any. */
export function failure(error, old) {
  show("failure", error && element("div", "problem grave",
    element("strong", "", error.message),
    old ? ` The figures below are old: they are from ${momentIn(old.timezone)(old.as_of)}.` : "",
    !error.isFinal && " This page keeps trying."));
}

export function warnings({ behind, unpriced, lost_rows }) {
  show("warnings",
    behind.length && element("div", "problem grave",
      element("strong", "", "The ledger is behind, so these figures may be too low. "), behind.join(" ")),
    unpriced.calls && element("div", "problem",
      `${plural(unpriced.calls, "call has", "calls have")} no known price, so these figures are too low.`,
      unpriced.models.length > 0 && element("div", "on-screen",
        "Add this to config.yaml, with the vendor's prices:", element("pre", "", unpriced.yaml))),
    lost_rows && element("div", "problem",
      `A full disk lost the details of ${plural(lost_rows, "call")}. The totals are complete.`));
}

export function welcome(data) {
  const isEmpty = data.is_empty && !data.behind.length; // or requests have arrived, and wait
  byId("panels").classList.toggle("empty", isEmpty);
  byId("welcome").hidden = !isEmpty;
  show("welcome", isEmpty && [
    element("h2", "", "No request has arrived yet"),
    text("", "Give your app this base URL. Its spend will then appear here."),
    element("pre", "", proxyUrl("v1")),
    text("quiet", `Anthropic's clients add /v1 themselves, so they take ${proxyUrl(".").slice(0, -1)}`),
  ]);
}

export function alerts({ alerts, has_older_alerts, timezone }) {
  const moment = momentIn(timezone), open = alerts.filter((alert) => alert.resolved === null);
  const badge = ({ severity, resolved }) =>
    element("span", `badge ${resolved ? "quiet" : severity}`, `${severity}, ${resolved ? "resolved" : "open"}`);
  const banner = (alert) => element("div", `problem ${alert.severity === "critical" ? "grave" : ""}`,
    badge(alert), ` ${alert.summary} `, element("span", "quiet", `Since ${moment(alert.started)}.`));
  const item = (alert) => element("div", "item",
    pair(badge(alert), element("span", "quiet", moment(alert.started))), text("", alert.summary));
  const more = open.length - MAX_ALERTS_AT_TOP;
  show("open-alerts",
    open.slice(0, MAX_ALERTS_AT_TOP).map(banner),
    more > 0 && element("div", "problem", `${plural(more, "more open alert is", "more open alerts are")} under Alerts, below.`));
  show("alerts", alerts.length ? alerts.map(item) : text("quiet", "None in this period."),
    has_older_alerts && text("item warning", "Older resolved alerts are left out. Choose a shorter period to see them."));
}
