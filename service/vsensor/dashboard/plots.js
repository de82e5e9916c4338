// The charts. Plotly reads markup in its labels, so no name or unit is ever given to it.

const INK = "#1c2430";
const ESTIMATE = "#c2410c";
const GRID = { gridcolor: "#e8ebef", zeroline: false, fixedrange: true, automargin: true };
const TIME = {
  ...{ ...GRID, type: "date", tickangle: 0, nticks: innerWidth < 700 ? 3 : 6 },
  tickformatstops: [
    { dtickrange: [null, 999], value: "%X.%L" },
    { dtickrange: [1000, 3_600_000], value: "%X" },
    { dtickrange: [3_600_001, null], value: "%e %b %H:%M" },
  ],
};
const CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };
const STRETCHES = [
  ["Virtual", "/", "#f5bf9f", (row) => row.source === "virtual"],
  ["Suspect", ".", "#ca9a04", (row) => row.health === "suspect"],
  ["Unchecked", "-", "#c4b5fd", (row) => row.health === "unchecked"],
  ["No value", "x", "#9aa3ae", (row) => row.source === "missing"],
];

function draw(id, traces, layout) {
  const element = document.getElementById(id);
  const legend = { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal", itemclick: false };
  const font = { family: "system-ui, sans-serif", size: 12, color: "#4b5563" };
  const margin = { l: 56, r: 8, t: 8, b: 24 };
  Plotly.react(element, traces, { font, margin, legend: { ...legend, itemdoubleclick: false }, ...layout }, CONFIG);
  return element;
}

function line(rows, across, key, name, style) {
  const y = rows.map(typeof key === "string" ? (row) => row[key] : key);
  const visible = y.some((value) => value !== null);
  return { x: rows.map((row) => row[across]), y, name, visible, mode: "lines", line: { width: 1.6, ...style } };
}

// One outline for each run of rows that `holds`, so that no gap is bridged.
function area(rows, low, high, holds, name, fillcolor, width) {
  const runs = [[]];
  for (const row of rows) row[low] !== null && holds(row) ? runs.at(-1).push(row) : runs.push([]);
  const edge = (run, side) => run.map((row) => [row.time, row[side]]);
  const points = runs.flatMap((run) =>
    run.length ? [...edge(run, high), ...edge(run, low).reverse(), [null, null]] : [],
  );
  const [x, y] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return { x, y, name, fillcolor, mode: "lines", fill: "toself", line: { color: fillcolor, width }, hoverinfo: "skip" };
}

// Hatching behind the rows that are not plain measurements.
function stretches(rows, end) {
  return STRETCHES.filter(([, , , holds]) => rows.some(holds)).map(([name, shape, fgcolor, holds]) => ({
    ...{ name, x: [...rows.map((row) => row.time), end], y: [...rows, rows.at(-1)].map((row) => +holds(row)) },
    ...{ mode: "lines", line: { shape: "hv", width: 0 }, fill: "tozeroy", hoverinfo: "skip", legendrank: 2000 },
    fillpattern: { shape, fgcolor, bgcolor: "#fff", size: 8, solidity: 0.12 },
  }));
}

function envelope(rows) {
  return [
    area(rows, "min", "max", (row) => row.source === "measured", "Measured range", INK, 1),
    area(rows, "min", "max", (row) => row.source === "virtual", "Virtual range", ESTIMATE, 1),
    area(rows, "min", "max", (row) => row.source === "missing", "Range, with gaps", "#6b7280", 1),
  ];
}

function timeChart(id, rows, traces, [from, to], onZoom, layout) {
  const element = draw(id, [...stretches(rows, to), ...traces.map((trace) => ({ ...trace, yaxis: "y2" }))], {
    xaxis: { ...TIME, range: [from, to], fixedrange: matchMedia("(pointer: coarse)").matches },
    yaxis: { visible: false, range: [0, 1], fixedrange: true },
    yaxis2: {
      ...GRID,
      overlaying: "y",
      tickmode: "auto",
      showticklabels: id === "signal",
      showgrid: id === "signal",
      automargin: false,
    },
    ...layout,
  });
  element.removeAllListeners("plotly_relayout");
  element.on("plotly_relayout", (change) => {
    const ends = [0, 1].map((end) => new Date(`${change[`xaxis.range[${end}]`]} `).getTime());
    if (ends[0] < ends[1]) onZoom(...ends);
  });
}

export function drawSignal(rows, truth, bucketed, range, onZoom) {
  const served = (row) => (row.source === "measured" ? row.measured : null);
  const setAside = (row) => (row.source === "measured" || row.health === "out_of_range" ? null : row.measured);
  const lines = [
    area(rows, "band_low", "band_high", Boolean, "95% band", "#c2410c40", 0),
    line(rows, "time", "estimate", "Estimate", { color: ESTIMATE, dash: "7px,3px", width: 3 }),
    line(rows, "time", setAside, "Sent, and set aside", { color: "#4b5563", dash: "2px,2px" }),
    line(truth, "time", "value", "Hidden truth", { color: "#2563eb", width: 1 }),
    line(rows, "time", served, "Measured", { color: INK }),
  ];
  timeChart("signal", rows, bucketed ? envelope(rows) : lines, range, onZoom, {
    showlegend: true,
    hovermode: "x unified",
  });
}

export function drawHistory(rows, range, [x0, x1], onZoom) {
  const shown = { x0, x1, y0: 0, y1: 1, yref: "paper", line: { color: "#2563eb", width: 2 }, fillcolor: "#2563eb20" };
  timeChart("history", rows, envelope(rows), range, onZoom, { showlegend: false, shapes: [shown] });
}

export function drawSpectrum(rows) {
  const traces = [
    line(rows.slice(1), "frequency", "measured", "As sent", { color: INK }),
    line(rows.slice(1), "frequency", "estimate", "Estimate", { color: ESTIMATE, dash: "6px,3px" }),
  ];
  const yaxis = { ...GRID, type: "log", tickformat: ".0e", minorloglabels: "none" };
  draw("spectrum", traces, { showlegend: true, xaxis: { ...GRID, ticksuffix: " Hz" }, yaxis });
}

export function drawScalogram({ time, frequency, amplitude }) {
  const colours = { colorscale: "Viridis", colorbar: { thickness: 10, outlinewidth: 0 } };
  const map = { type: "heatmap", x: time, y: frequency, z: amplitude, transpose: true, hoverinfo: "x+y+z", ...colours };
  const yaxis = { ...GRID, type: "log", ticksuffix: " Hz", minorloglabels: "complete", dtick: "D2" };
  draw("scalogram", [map], { xaxis: { ...TIME, nticks: 4 }, yaxis });
}

export function clearPlots() {
  for (const id of ["signal", "history", "spectrum", "scalogram"]) Plotly.purge(id);
}
