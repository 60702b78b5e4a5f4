// The page's state is its query string, so that any view can be bookmarked or sent on.

import * as panels from "./panels.js";
import { button, element, named, show, text } from "./view.js";

const LEVELS = ["team", "app", "scene", "model"];
const DAY = 86_400_000;
const byId = (id) => document.getElementById(id);
const state = () => new URLSearchParams(location.search);
const apiUrl = (path, query) => `${new URL(`api/${path}`, location.origin + location.pathname)}?${query ?? ""}`;
let data, latest = 0;

async function read(path, query) {
  const response = await fetch(apiUrl(path, query), { headers: { "X-Requested-With": "fetch" } });
  if (response.status === 401) location.reload(); // the session has ended, so sign in again
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

function go(changes) {
  const query = state();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) query.delete(name);
    else query.set(name, value);
  }
  history.pushState(null, "", `?${query}`);
  load();
}

function period(preset, today) {
  const [unit, number] = preset.split("-"), now = new Date(today);
  const day = (time) => new Date(time).toISOString().slice(0, 10);
  if (unit === "days") return { from: day(now - (number - 1) * DAY), to: today };
  const start = (back) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - back);
  return { from: day(start(number)), to: number === "0" ? today : day(start(number - 1) - DAY) };
}

async function openRequest(id) {
  try {
    panels.request((await read(`requests/${encodeURIComponent(id)}`)).calls, data.timezone);
  } catch (error) {
    show("request-body", text("", error.message));
  }
  byId("request").showModal();
}

function draw(query) {
  const by = Object.hasOwn(data.breakdowns, query.get("by")) ? query.get("by") : "team";
  const deeper = LEVELS.find((level) => level !== by && !query.has(level)) ?? by;
  const matches = ({ from, to }) => from === data.from && to === data.to;
  byId("preset").value = [...byId("preset").options].find((o) => o.value && matches(period(o.value, data.today)))?.value ?? "";
  [byId("from").value, byId("to").value] = [data.from, data.to];
  const report = { ...Object.fromEntries(query), from: data.from, to: data.to, by: `day,${LEVELS}`, format: "csv" };
  byId("download").href = apiUrl("report", new URLSearchParams(report));
  byId("notice").hidden = !data.notice;
  show("notice", data.notice);
  show("scope", `tokenweir · ${data.currency} · days in ${data.timezone}`);
  show("filters", LEVELS.filter((level) => query.has(level)).map((level) =>
    button("", `${level}: ${named(query.get(level))} ×`, () => go({ [level]: null, by: level }))));
  for (const name of ["warnings", "figures", "month", "change", "policies", "holdout", "alerts"]) panels[name](data);
  panels.days(data, (day) => go({ day }));
  panels.breakdown(data, by, (name) => go({ by: name }), (name) => go({ [by]: name, by: deeper }));
  panels.trials(data, openRequest);
  panels.costliest(data, openRequest);
}

async function load() {
  const query = state(), mine = ++latest;
  if (!query.has("from") && !query.has("month")) query.set("days", 30);
  try {
    const answer = await read("overview", query);
    if (mine !== latest) return;
    data = answer;
    draw(state());
  } catch (error) {
    show("warnings", element("div", "problem", error.message));
  }
}

byId("preset").onchange = ({ target }) => go({ ...period(target.value, data.today), day: null, month: null });
byId("from").onchange = byId("to").onchange = () => go({ from: byId("from").value, to: byId("to").value, day: null, month: null });
byId("lookup").onsubmit = (event) => {
  event.preventDefault();
  openRequest(byId("request-id").value.trim());
};
window.onpopstate = load;
load();
