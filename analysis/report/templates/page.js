// A chart in a folded panel has no width yet, so it is drawn when the panel opens.
function drawVisibleCharts() {
  for (const chart of document.querySelectorAll(".chart:not(.js-plotly-plot)")) {
    if (chart.closest("details:not([open])")) continue;
    const figure = JSON.parse(chart.nextElementSibling.textContent);
    const axis = figure.layout.yaxis;
    if (axis.ticktext && chart.clientWidth < 560) {
      // Labels are escaped, so an entity that the cut has split goes too.
      axis.ticktext = axis.ticktext.map((text) =>
        text.length > 20 ? `${text.slice(0, 18).replace(/&\w*$/, "")}… ` : text);
    }
    chart.style.height = `${figure.layout.height}px`;
    Plotly.newPlot(chart, figure.data, figure.layout, { responsive: true, displayModeBar: false });
  }
}
document.addEventListener("toggle", drawVisibleCharts, true);
drawVisibleCharts();
