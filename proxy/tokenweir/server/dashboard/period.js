// The controls that choose the period.

import { byId } from "./view.js";

const DAY = 86_400_000, TYPING_PAUSE_MS = 900;
const preset = byId("preset"), from = byId("from"), to = byId("to");
const isoDay = (time) => new Date(time).toISOString().slice(0, 10);
let today = isoDay(Date.now()); // until the proxy names the day in its own time zone
let current = { from: "", to: "" };
let edit = null; // set from a date's first change until its field is left

function datesOf(name) {
  const [unit, number] = name.split("-"), now = new Date(today);
  if (unit === "days") return { from: isoDay(now - (number - 1) * DAY), to: today };
  const start = (back) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - back);
  return { from: isoDay(start(number)), to: number === "0" ? today : isoDay(start(number - 1) - DAY) };
}

export function showPeriod(period) {
  today = period.today ?? today;
  current = { from: period.from, to: period.to };
  const matches = (dates) => dates.from === current.from && dates.to === current.to;
  const names = [preset.value, ...[...preset.options].map((option) => option.value)];
  preset.value = names.find((name) => name && matches(datesOf(name))) ?? "";
  // Setting a field's value would restart what is being typed into it.
  if (edit) return;
  for (const field of [from, to]) if (field.value !== current[field.id]) field.value = current[field.id];
}

export function cancelEdit() {
  clearTimeout(edit?.timer);
  edit = null;
}

/** `choose` gets the dates, and whether they correct its last ones. A date field changes at every key. */
export function onPeriod(choose) {
  function apply() {
    const dates = { from: from.value, to: to.value };
    const isNew = dates.from !== current.from || dates.to !== current.to;
    if (!edit || !isNew || !from.validity.valid || !to.validity.valid) return;
    choose(dates, edit.isApplied);
    edit.isApplied = true;
  }
  function applyAfterPause() {
    clearTimeout(edit?.timer);
    edit = { ...edit, timer: setTimeout(apply, TYPING_PAUSE_MS) };
  }
  preset.onchange = () => {
    cancelEdit();
    choose(datesOf(preset.value), false);
  };
  for (const field of [from, to]) {
    field.oninput = applyAfterPause;
    field.onkeydown = ({ key }) => (key === "Enter" ? apply() : applyAfterPause());
    field.onblur = () => {
      apply();
      cancelEdit();
      if (current.from && current.to) showPeriod(current);
    };
  }
}
