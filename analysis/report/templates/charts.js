const NARROW = 560;

function drawChart(holder, { data, layout }) {
  const labels = layout.yaxis.ticktext;
  let wasNarrow = false;
  function refitted() {
    const isNarrow = holder.clientWidth < NARROW;
    if (isNarrow === wasNarrow || !holder.clientWidth) return false;
    wasNarrow = isNarrow;
    // Labels are escaped, so an entity that the cut has split goes too.
    layout.yaxis.ticktext &&= labels.map((text) =>
      isNarrow && text.length > 20 ? `${text.slice(0, 18).replace(/&\w*$/, "")}… ` : text);
    layout.font.size = isNarrow ? 11 : 13;
    if (layout.xaxis.title) layout.xaxis.title.font.size = layout.font.size;
    return true;
  }
  refitted();
  addEventListener("resize", () => refitted() && Plotly.redraw(holder));
  drawLegend(holder, data, layout);
  Plotly.newPlot(holder, data, layout, { responsive: true, displayModeBar: false });
  makeScalable(holder);
  holder.on("plotly_afterplot", () => makeScalable(holder));
}

// A page is printed before Plotly can draw again, so on paper the drawing is scaled as a whole.
function makeScalable(holder) {
  for (const layer of holder.querySelectorAll(".main-svg")) {
    const [width, height] = ["width", "height"].map((name) => layer.getAttribute(name));
    layer.setAttribute("viewBox", `0 0 ${width} ${height}`);
    holder.style.setProperty("--ratio", width / height);
    holder.style.setProperty("--width", `${width}px`);
  }
}

// Plotly's own legend covers the bars when it needs several rows.
function drawLegend(holder, data, layout) {
  if (!data.every((trace) => trace.type === "bar")) return;
  const named = data.filter((trace) => trace.showlegend ?? layout.showlegend ?? true);
  holder.before(legendOf(named.map((trace) => [trace.name, trace.marker.color])));
  layout.showlegend = false;
  holder.style.height = `${layout.height -= 40}px`;
}

// One at a time and the nearest first, so that the page answers meanwhile. What is in a folded
// panel has no width yet, and is drawn when the panel opens.
const PAINTERS = { chart: drawChart, timeline: drawTimeline, outline: drawOutline };
function drawNext() {
  const distance = (holder) => Math.abs(holder.getBoundingClientRect().top);
  const [holder] = [...document.querySelectorAll(":is(.chart, .timeline, .outline):not([data-drawn])")]
    .filter((one) => !one.closest("details:not([open])"))
    .sort((a, b) => distance(a) - distance(b));
  if (!holder) return false;
  holder.dataset.drawn = "";
  PAINTERS[holder.classList[0]](holder, JSON.parse(holder.nextElementSibling.textContent));
  return true;
}

let timer;
function drawAll() {
  clearTimeout(timer);
  timer = setTimeout(drawAll, 10);
  if (!drawNext()) clearTimeout(timer);
}
document.addEventListener("toggle", () => { clearTimeout(timer); timer = setTimeout(drawAll); }, true);
addEventListener("beforeprint", () => { while (drawNext()); });
drawAll();
