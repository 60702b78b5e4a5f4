// The page's state is its query string, so that any view can be bookmarked or sent on.
// Figures and the CSV link are shown as current only under the query that they answer.

import { apiUrl, read } from "./api.js";
import { days } from "./chart.js";
import { named } from "./format.js";
import { cancelEdit, onPeriod, showPeriod } from "./period.js";
import * as requests from "./requests.js";
import * as savings from "./savings.js";
import * as spend from "./spend.js";
import * as status from "./status.js";
import { button, byId, element, show } from "./view.js";

const LEVELS = ["team", "app", "scene", "model"];
const PERIOD = ["from", "to", "month", "days"];
const REFRESH_MS = 60_000, RETRY_MS = 5_000;
const PLAIN_PANELS = [
  status.heading, status.notice, status.warnings, status.welcome, status.alerts,
  spend.figures, spend.month, spend.change, savings.policies, savings.holdout,
];
const panels = byId("panels");
const state = () => new URLSearchParams(location.search);
let shown = null, latest = 0, timer;

/** The answer on the page, unless the URL has changed since. */
const current = () => (shown?.search === location.search ? shown.data : null);
const openRequest = (id) => requests.openRequest(id, shown.data.timezone);

function go(changes, replaces = false) {
  const query = state(), data = current();
  // A link names its days, so that it shows the same ones tomorrow.
  const pinned = data && { from: data.from, to: data.to, day: data.change.day, month: null, days: null };
  for (const [name, value] of Object.entries({ ...pinned, ...changes })) {
    if (value === null) query.delete(name);
    else query.set(name, value);
  }
  const isSameView = `?${query}` === location.search; // Back should never seem to do nothing
  history[replaces || isSameView ? "replaceState" : "pushState"](null, "", `?${query}`);
  navigated();
}

function navigated() {
  const query = state();
  const chip = (level) => button("", [`${level}: ${named(query.get(level))}`, element("span", "on-screen", " ×")],
    () => go({ [level]: null, by: level }));
  show("filters", LEVELS.filter((level) => query.has(level)).map(chip));
  showPeriod({ from: query.get("from") ?? "", to: query.get("to") ?? "" });
  byId("download").removeAttribute("href");
  panels.ariaBusy = true;
  load();
}

async function load() {
  const query = state(), search = location.search, mine = ++latest;
  clearTimeout(timer);
  if (!PERIOD.some((name) => query.get(name))) query.set("days", 30);
  const { data, error } = await read("overview", query).then((data) => ({ data }), (error) => ({ error }));
  if (mine !== latest) return;
  if (!error?.isFinal) timer = setTimeout(refresh, error ? RETRY_MS : REFRESH_MS);
  if (data) shown = { search, data };
  panels.ariaBusy = false;
  panels.hidden = !current();
  panels.classList.toggle("old", !data);
  status.failure(error, current());
  if (data) return draw(data, query);
  status.heading(current());
  byId("download").removeAttribute("href");
}

/** A tab that nobody sees puts no load on the ledger. */
function refresh() {
  if (!document.hidden) load();
}

function draw(data, query) {
  const by = (query.get("by") ?? "").split(/[, ]/).find((name) => Object.hasOwn(data.breakdowns, name)) ?? "team";
  const deeper = LEVELS.find((level) => level !== by && !query.has(level)) ?? by;
  const filters = Object.fromEntries([...query].filter(([name]) => LEVELS.includes(name)));
  const columns = LEVELS.includes(by) ? `day,${LEVELS}` : by;
  const report = { from: data.from, to: data.to, ...filters, by: columns, format: "csv" };
  byId("download").href = apiUrl("report", new URLSearchParams(report));
  showPeriod(data);
  for (const panel of PLAIN_PANELS) panel(data);
  days(data, (day) => go({ day }));
  const drillDown = LEVELS.includes(by) ? (name) => go({ [by]: name, by: deeper }) : null;
  spend.breakdown(data, by, (name) => go({ by: name }), drillDown);
  savings.trials(data, openRequest);
  requests.costliest(data, openRequest);
}

onPeriod((dates, replaces) => go({ ...dates, day: null, month: null, days: null }, replaces));
byId("lookup").onsubmit = (event) => {
  event.preventDefault();
  openRequest(byId("request-id").value.trim());
};
window.onpopstate = () => {
  cancelEdit();
  navigated();
};
document.onvisibilitychange = refresh;
navigated();
