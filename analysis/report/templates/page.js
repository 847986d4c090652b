// What every page can do: copy, save a chart, and land on a link's target.
function copy(button, text) {
  // The newer clipboard is closed to pages that are served without TLS.
  addEventListener("copy", (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }, { once: true });
  button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
  setTimeout(() => { button.textContent = "Copy"; }, 1500);
}

const titleOf = (figure) => figure.querySelector("figcaption span").textContent;

function save(figure, blob, suffix) {
  const name = titleOf(figure).toLowerCase().match(/\w+/g)?.join("-") ?? "chart";
  const link = { href: URL.createObjectURL(blob), download: `${name}.${suffix}` };
  Object.assign(document.createElement("a"), link).click();
}

async function unpacked(text) {
  const packed = Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).blob();
}

// A copy of a drawing that needs none of the page's styles.
function standalone(drawing) {
  const clone = drawing.cloneNode(true), originals = drawing.querySelectorAll("*");
  clone.querySelectorAll("*").forEach((part, at) => {
    const style = getComputedStyle(originals[at]);
    for (const name of ["fill", "stroke", "stroke-width", "stroke-dasharray", "font-size"]) {
      part.style.setProperty(name, style.getPropertyValue(name));
    }
  });
  return clone;
}

async function drawingOf(holder) {
  if (!holder.matches(".chart")) return standalone(holder);
  const { width, height } = holder.getBoundingClientRect();
  const text = await Plotly.toImage(holder, { format: "svg", imageDataOnly: true, width, height });
  return new DOMParser().parseFromString(text, "image/svg+xml").documentElement;
}

// The figure with its title and its legend, each where it stands on the page.
async function asSvg(figure) {
  const MARGIN = 8, frame = figure.getBoundingClientRect();
  const place = (part) => {
    const { left, top, width, height } = part.getBoundingClientRect();
    return { x: left - frame.left + MARGIN, y: top - frame.top + MARGIN, width, height };
  };
  const holder = figure.querySelector(".chart, svg"), box = place(holder);
  const size = { width: frame.width + 2 * MARGIN, height: box.y + box.height + MARGIN };
  const svg = shape(null, "svg", { ...size, "font-family": "system-ui, sans-serif", "font-size": 13 });
  shape(svg, "rect", { ...size, fill: "#fff" });
  shape(svg, "text", { x: MARGIN, y: MARGIN + 16, "font-size": 15, "font-weight": 600 }, titleOf(figure));
  for (const entry of figure.querySelectorAll(".key span")) {
    const { x, y, height } = place(entry), middle = y + height / 2;
    const mark = getComputedStyle(entry, "::before"), isLine = entry.matches(".line");
    const width = parseFloat(mark.width);
    shape(svg, "path", {
      d: `M${x} ${middle}h${width}`,
      stroke: isLine ? mark.color : mark.backgroundColor,
      "stroke-width": isLine ? 2.5 : width,
      "stroke-dasharray": mark.borderTopStyle === "dashed" ? "6 4" : "none",
    });
    shape(svg, "text", { x: x + width + 4, y: middle + 4, "font-size": mark.fontSize }, entry.textContent);
  }
  const drawing = svg.appendChild(await drawingOf(holder));
  for (const [name, value] of Object.entries(box)) drawing.setAttribute(name, value);
  return new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
}

addEventListener("click", async ({ target }) => {
  const figure = target.closest("figure");
  if (target.matches(".copy")) {
    const copied = target.closest(".copyable").querySelector("pre, table");
    copy(target, copied.matches("pre") ? copied.textContent : asShown(copied));
  } else if (target.matches(".svg")) save(figure, await asSvg(figure), "svg");
  else if (target.dataset.packed) save(figure, await unpacked(target.dataset.packed), "csv");
});

// Charts are drawn after the jump to a target, and move it. It is held until the reader moves on.
let held = null;
function land() {
  held = document.getElementById(location.hash.slice(1));
  document.body.classList.toggle("landed", !!held);
  for (let panel = held; (panel = panel?.closest("details")); panel = panel.parentNode) panel.open = true;
  held?.scrollIntoView();
}
for (const type of ["wheel", "touchstart", "pointerdown", "keydown"]) {
  addEventListener(type, () => { held = null; }, { capture: true, passive: true });
}
new ResizeObserver(() => held?.scrollIntoView()).observe(document.body);
addEventListener("hashchange", land);
land();
