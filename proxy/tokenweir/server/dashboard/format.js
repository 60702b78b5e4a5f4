// Numbers, dates and names as text.

const orDash = (format) => (value) => (value === null || value === undefined ? "–" : format(value));

export const count = orDash((value) => value.toLocaleString("en"));
export const percent = orDash((value) => `${value.toFixed(1)}%`);
export const milliseconds = orDash((seconds) => `${count(Math.round(1000 * seconds))} ms`);
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
/** A name that could pass for one of the page's own labels, or for another name, is quoted. */
export function named(name) {
  if (!name) return "(none)";
  return /^(\(none\)|Total|All others)$|^[\s"]|\s$/.test(name) ? `"${name}"` : name;
}
export const sourceOf = (row) => named([row.app, row.scene].filter(Boolean).join(" / "));
export const unpricedNote = ({ unpriced }) => (unpriced ? plural(unpriced, "unpriced call") : "");

export function moneyIn(currency, signDisplay = "negative") {
  // The least that the currency's own digits can show: a cent, but a whole yen.
  const least = 10 ** -new Intl.NumberFormat("en", { style: "currency", currency }).resolvedOptions().maximumFractionDigits;
  return orDash((value) => {
    const isSmall = value !== 0 && Math.abs(value) < least;
    const digits = isSmall ? { maximumSignificantDigits: 2 } : {};
    return value.toLocaleString("en", { style: "currency", currency, signDisplay, ...digits });
  });
}

/** For a cost, where null means that no call behind it has a price. */
export const costIn = (currency) => (value) => (value === null ? "unpriced" : moneyIn(currency)(value));

/** With every digit that the ledger and the reply's headers have. */
export const exactMoneyIn = (currency) => orDash((value) =>
  value.toLocaleString("en", { style: "currency", currency, signDisplay: "negative", maximumFractionDigits: 9 }));

export const dayName = (day, year) =>
  new Date(day).toLocaleDateString("en", { year, month: "short", day: "numeric", timeZone: "UTC" });

export const momentIn = (timeZone) => (seconds) =>
  new Date(seconds * 1000).toLocaleString("en", {
    month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZone,
  });
