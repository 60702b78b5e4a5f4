// The chart of daily spend.

import { dayName, moneyIn, unpricedNote } from "./format.js";

export function days({ days, currency }, onDay) {
  const money = moneyIn(currency);
  const faint = "#8795a533";
  const caveat = ([bar]) => unpricedNote(days[bar.dataIndex]);
  Chart.getChart("days")?.destroy();
  Chart.defaults.color = getComputedStyle(document.getElementById("scope")).color;
  new Chart("days", {
    type: "bar",
    data: {
      labels: days.map((row) => dayName(row.day)),
      datasets: [
        { label: "Spent", data: days.map((row) => row.cost), backgroundColor: "#2f74e0" },
        { label: "Going direct", data: days.map((row) => row.baseline), backgroundColor: "#8795a555" },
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
        y: { border: { display: false }, grid: { color: faint }, ticks: { callback: (value) => money(value), maxTicksLimit: 6 } },
      },
      plugins: {
        legend: { align: "end", labels: { boxWidth: 12 } },
        tooltip: { callbacks: { label: (bar) => `${bar.dataset.label}: ${money(bar.raw)}`, footer: caveat } },
      },
    },
  });
}

// Paper has another width than the window, and no resize event says so.
matchMedia("print").onchange = () => Chart.getChart("days")?.resize();
