const text = (id) => document.getElementById(id).textContent;
const charts = JSON.parse(text("chart-data"));
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

const packed = Uint8Array.from(atob(text("plotly")), (character) => character.charCodeAt(0));
const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
const library = document.createElement("script");
library.textContent = await new Response(unpacked).text();
document.head.append(library);

function draw(id, traces, x, y, layout) {
  if (!document.getElementById(id)) return;
  const axis = (title) => ({ title: { text: title }, gridcolor: colour("rule"), automargin: true });
  return Plotly.newPlot(
    id,
    traces,
    {
      height: 300,
      margin: { l: 10, r: 10, t: 24, b: 10 },
      font: { family: "system-ui, sans-serif", color: colour("faint") },
      hovermode: "x unified",
      showlegend: false,
      barmode: "stack",
      ...layout,
      xaxis: { ...axis(x), showgrid: false, ...layout?.xaxis },
      yaxis: { ...axis(y), rangemode: "tozero", ...layout?.yaxis },
    },
    { responsive: true, displaylogo: false, modeBarButtons: [["resetScale2d", "toImage"]] },
  );
}

const bars = (phases, place) =>
  Object.entries(phases).map(([name, values]) => (
    { type: "bar", name, marker: { color: colour(name), line: { width: 0 } }, ...place(values) }
  ));

if (charts.steps) {
  const { step, width, phases, longest } = charts.steps;
  const area = ([name, y]) => (
    { name, x: step, y, stackgroup: "phases", mode: "lines", line: { width: 0, shape: "hvh", color: colour(name) }, fillcolor: colour(name) }
  );
  const isShort = step.length <= 12;
  const traces = isShort ? bars(phases, (y) => ({ x: step, y })) : Object.entries(phases).map(area);
  if (width > 1) {
    traces.push({ name: "longest step", x: step, y: longest, mode: "lines", line: { width: 1, color: colour("faint") } });
  }
  const title = width > 1 ? `step (means of ${width}; the line is the longest)` : "step";
  await draw("steps", traces, title, "ms", isShort ? { xaxis: { tickvals: step } } : {});
}

const { rank, phases } = charts.ranks;
if (rank.length <= 16) {
  const names = rank.map((number) => `rank ${number}`);
  await draw("ranks", bars(phases, (x) => ({ x, y: names, orientation: "h" })), "ms a step", "", {
    height: 90 + 30 * rank.length,
    hovermode: "y unified",
    yaxis: { autorange: "reversed", showgrid: false, ticksuffix: " " },
  });
} else {
  await draw("ranks", bars(phases, (y) => ({ x: rank, y })), "rank", "ms a step", { bargap: 0 });
}

const lines = charts.memory.map(({ name, seconds, step, mib }) => (
  { name, x: seconds, y: mib, customdata: step, mode: "lines", hovertemplate: "%{y} MiB at step %{customdata}" }
));
await draw("memory", lines, "seconds", "MiB", { height: 240, showlegend: lines.length > 1 });
document.body.dataset.drawn = "yes";
