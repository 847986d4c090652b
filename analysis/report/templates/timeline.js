// One step across ranks. Times are nanoseconds. Where a pixel holds several parts,
// they share its height by their time, so that no zoom hides or inflates one.
// A row with a `lane` has the states of one thread of its rank.
function drawTimeline(holder, { end_ns: whole, span, parts, names, rows, path }) {
  const ROW = 34, BAR = 22, LANE = 14, GAP = 3, RIGHT = 14, AXIS = 42, SHORTEST = 200;
  const PREFIX = /^(void )?(aten::|at::native::)?/;
  const HINT = "Drag across a stretch to zoom in. Point at it to see its name.";
  for (const row of [...rows, path]) {
    let end = 0;
    row.starts = row.gaps.map((gap, at) => (end += gap + row.lengths[at]) - row.lengths[at]);
  }
  const hasLanes = rows.some((row) => row.lane), LEFT = hasLanes ? 150 : 72;
  const places = new Map();
  let bottom = 0;
  for (const row of rows) {
    if (!places.has(row.rank)) {
      places.set(row.rank, bottom += hasLanes && bottom ? LANE : 0);
      if (row.lane) bottom += BAR;
    }
    row.top = bottom;
    row.bottom = bottom += row.lane ? LANE : ROW;
  }
  let from = 0, to = whole, width, dragged = null;

  const controls = add(holder, "div", "controls");
  const used = parts.filter((_, code) => rows.some((row) => row.parts.includes(code)));
  controls.append(legendOf(used));
  if (path.starts.length) add(controls.firstChild, "span", "line", "critical path");
  const svg = shape(holder, "svg", { role: "img", "aria-label": `What each rank does during the ${span}` });
  const readout = add(holder, "output", "", HINT), height = bottom + AXIS;
  let selection;

  const xOf = (ns) => LEFT + (ns - from) / (to - from) * width;
  const timeAt = (x) => from + Math.min(Math.max((x - LEFT) / width, 0), 1) * (to - from);

  function show(start, end) {
    const length = Math.min(Math.max(end - start, SHORTEST), whole);
    from = Math.min(Math.max((start + end - length) / 2, 0), whole - length);
    to = from + length;
    holder.dataset.shown = `${Math.round(from)} ${Math.round(to)}`;
    draw();
  }

  const write = (x, y, text, more = {}) => shape(svg, "text", { x, y: y + 4, ...more }, text);

  function drawRow(row, top) {
    const shares = parts.map(() => new Float32Array(width)), labels = [];
    const bar = row.lane ? LANE - GAP : BAR;
    row.starts.forEach((start, at) => {
      const a = Math.max(xOf(start) - LEFT, 0), b = Math.min(xOf(start + row.lengths[at]) - LEFT, width);
      for (let x = Math.floor(a); x < b; x++) {
        shares[row.parts[at]][x] += Math.min(b, x + 1) - Math.max(a, x);
      }
      if (b - a > 12 && !row.lane) labels.push([LEFT + a, b - a, at]);
    });
    // Each part is one outline down to the sum of its share and the earlier ones, which cover it.
    const filled = new Float32Array(width);
    const outlines = shares.map((share) => {
      let d = `M${LEFT} ${top}`, last = top;
      share.forEach((part, x) => {
        const y = Math.round(10 * (top + bar * (filled[x] += part))) / 10;
        if (y !== last) d += `H${LEFT + x}V${last = y}`;
      });
      return share.some(Boolean) && `${d}H${LEFT + width}V${top}Z`;
    });
    for (const [code, d] of [...outlines.entries()].reverse()) {
      if (d) shape(svg, "path", { d, fill: parts[code][1], "shape-rendering": "crispEdges" });
    }
    for (const [x, room, at] of labels) {
      shape(svg, "rect", { x, y: top, width: 0.5, height: BAR, fill: "#fff" });
      const letters = Math.floor((room - 8) / 7.5), name = names[row.names[at]].replace(PREFIX, "");
      const fill = ["compute", "wait", "input"].includes(parts[row.parts[at]][0]) ? "#fff" : "#000";
      const label = name.length > letters ? `${name.slice(0, letters - 1)}…` : name;
      if (letters >= 5) write(x + 4, top + BAR / 2, label, { fill });
    }
  }

  function drawPath() {
    const points = path.starts.flatMap((start, at) => {
      const end = start + path.lengths[at], y = places.get(path.ranks[at]) + BAR + 5;
      if (end < from || start > to) return [];
      return [Math.max(start, from), Math.min(end, to)].map((ns) => `${xOf(ns).toFixed(1)},${y}`);
    });
    const line = { fill: "none", stroke: "#000", "stroke-width": 2.5, "stroke-linejoin": "round" };
    shape(svg, "polyline", { points: points.join(" "), ...line });
  }

  function drawAxis(top) {
    const rough = (to - from) * 90 / width, power = 10 ** Math.floor(Math.log10(rough));
    const step = [1, 2, 5, 10].find((times) => times * power >= rough) * power;
    const digits = Math.max(0, Math.ceil(-Math.log10(step / 1e6) - 1e-9));
    const centred = { "text-anchor": "middle" };
    for (let tick = Math.ceil(from / step) * step; tick <= to; tick += step) {
      shape(svg, "rect", { x: xOf(tick), width: 1, height: top + 3, fill: "#e8eaed" });
      write(xOf(tick), top + 12, (tick / 1e6).toFixed(digits), centred);
    }
    write(LEFT + width / 2, top + 32, `time into the ${span} (ms)`, centred);
  }

  function draw() {
    width = holder.clientWidth - LEFT - RIGHT;
    if (width <= 0) return;
    svg.replaceChildren();
    svg.setAttribute("viewBox", `0 0 ${holder.clientWidth} ${height}`);
    drawAxis(bottom);
    for (const [rank, top] of places) write(0, top + 1 + BAR / 2, `rank ${rank}`);
    for (const row of rows) {
      if (row.lane) write(10, row.top + LANE / 2 - 1, row.lane.slice(-23), { style: "font-size: 11px" });
      drawRow(row, row.top + 1);
    }
    drawPath();
    selection = shape(svg, "rect", { width: 0, height: bottom, fill: "#33228844" });
  }

  function describe(row, ns) {
    const at = row.starts.findLastIndex((start) => start <= ns);
    if (at < 0 || ns > row.starts[at] + row.lengths[at]) return "";
    const where = [`rank ${row.rank ?? row.ranks[at]}`, row.lane, parts[row.parts[at]][0]];
    const what = [...where.filter(Boolean), duration(row.lengths[at] / 1000)].join(", ");
    return [what, names[row.names[at]]].filter(Boolean).join(": ");
  }

  function point({ offsetX: x, offsetY: y }) {
    const row = rows.find(({ top, bottom }) => top <= y && y < bottom);
    const critical = describe(path, timeAt(x));
    readout.textContent = [row && describe(row, timeAt(x)), critical && `Critical path: ${critical}`]
      .filter(Boolean).join("\n") || HINT;
    if (dragged === null) return;
    selection.setAttribute("x", Math.min(x, dragged));
    selection.setAttribute("width", Math.abs(x - dragged));
  }

  svg.onpointerdown = (event) => {
    svg.setPointerCapture(event.pointerId);
    dragged = event.offsetX;
    point(event);
  };
  svg.onpointermove = point;
  svg.onpointerup = svg.onpointercancel = ({ offsetX: x, type }) => {
    const isZoom = type === "pointerup" && dragged !== null && Math.abs(x - dragged) > 4;
    const ends = isZoom ? [timeAt(Math.min(x, dragged)), timeAt(Math.max(x, dragged))] : [from, to];
    dragged = null;
    show(...ends);
  };
  svg.ondblclick = () => show(0, whole);

  const buttons = add(controls, "span", "buttons");
  for (const [text, label, left, right] of [
    ["←", "Earlier", -0.5, -0.5], ["+", "Zoom in", 0.25, -0.25],
    ["−", "Zoom out", -0.5, 0.5], ["→", "Later", 0.5, 0.5],
  ]) {
    Object.assign(add(buttons, "button", "", text), { ariaLabel: label, title: label }).onclick =
      () => show(from + left * (to - from), to + right * (to - from));
  }
  add(buttons, "button", "", `Whole ${span}`).onclick = () => show(0, whole);
  new ResizeObserver(() => holder.clientWidth - LEFT - RIGHT === width || requestAnimationFrame(draw))
    .observe(holder);
  show(0, whole);
}
