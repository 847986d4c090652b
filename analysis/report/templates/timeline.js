// One step across ranks, on a canvas. Times are nanoseconds. Where a pixel holds several parts,
// they share its height by their time, so that no zoom hides or inflates one.
function drawTimeline(holder, { end_ns: whole, parts, names, rows, path }) {
  const ROW = 34, BAR = 22, LEFT = 72, RIGHT = 14, AXIS = 42, SHORTEST = 200;
  const PREFIX = /^(void )?(aten::|at::native::)?/;
  const HINT = "Drag across a stretch to zoom in. Point at it to see its name.";
  for (const row of [...rows, path]) {
    let end = 0;
    row.starts = row.gaps.map((gap, at) => (end += gap + row.lengths[at]) - row.lengths[at]);
  }
  const places = new Map(rows.map((row, at) => [row.rank, at]));
  let from = 0, to = whole, width, dragged = null;

  const controls = add(holder, "div", "controls");
  const used = parts.filter((_, code) => rows.some((row) => row.parts.includes(code)));
  controls.append(legendOf(used));
  if (path.starts.length) add(controls.firstChild, "span", "line", "critical path");
  const canvas = add(holder, "canvas"), pen = canvas.getContext("2d");
  const readout = add(holder, "output", "", HINT);
  Object.assign(canvas, { role: "img", ariaLabel: "What each rank does during the step" });

  const xOf = (ns) => LEFT + (ns - from) / (to - from) * width;
  const timeAt = (x) => from + Math.min(Math.max((x - LEFT) / width, 0), 1) * (to - from);

  function show(start, end) {
    const length = Math.min(Math.max(end - start, SHORTEST), whole);
    from = Math.min(Math.max((start + end - length) / 2, 0), whole - length);
    to = from + length;
    holder.dataset.shown = `${Math.round(from)} ${Math.round(to)}`;
    draw();
  }

  function drawRow(row, top) {
    const scale = devicePixelRatio, columns = Math.floor(width * scale);
    const shares = parts.map(() => new Float32Array(columns)), labels = [];
    row.starts.forEach((start, at) => {
      const a = Math.max(xOf(start) - LEFT, 0) * scale;
      const b = Math.min((xOf(start + row.lengths[at]) - LEFT) * scale, columns);
      for (let x = Math.floor(a); x < b; x++) {
        shares[row.parts[at]][x] += Math.min(b, x + 1) - Math.max(a, x);
      }
      if (b - a > 12 * scale) labels.push([LEFT + a / scale, (b - a) / scale, at]);
    });
    const filled = new Float32Array(columns);
    shares.forEach((share, code) => {
      pen.fillStyle = parts[code][1];
      share.forEach((part, x) => {
        if (part) pen.fillRect(LEFT + x / scale, top + BAR * filled[x], 1 / scale, BAR * part);
        filled[x] += part;
      });
    });
    for (const [x, room, at] of labels) {
      pen.fillStyle = "#fff";
      pen.fillRect(x, top, 0.5, BAR);
      const letters = Math.floor((room - 8) / 7), name = names[row.names[at]].replace(PREFIX, "");
      if (!["compute", "wait", "input"].includes(parts[row.parts[at]][0])) pen.fillStyle = "#000";
      if (letters < 5) continue;
      const label = name.length > letters ? `${name.slice(0, letters - 1)}…` : name;
      pen.fillText(label, x + 4, top + BAR / 2, room - 8);
    }
  }

  function drawPath() {
    pen.beginPath();
    path.starts.forEach((start, at) => {
      const end = start + path.lengths[at], y = places.get(path.ranks[at]) * ROW + BAR + 5;
      if (end < from || start > to) return;
      pen.lineTo(xOf(Math.max(start, from)), y);
      pen.lineTo(xOf(Math.min(end, to)), y);
    });
    Object.assign(pen, { strokeStyle: "#000", lineWidth: 2.5, lineJoin: "round" }).stroke();
  }

  function drawAxis(top) {
    const rough = (to - from) * 90 / width, power = 10 ** Math.floor(Math.log10(rough));
    const step = [1, 2, 5, 10].find((times) => times * power >= rough) * power;
    const digits = Math.max(0, Math.ceil(-Math.log10(step / 1e6) - 1e-9));
    pen.textAlign = "center";
    for (let tick = Math.ceil(from / step) * step; tick <= to; tick += step) {
      pen.fillStyle = "#e8eaed";
      pen.fillRect(xOf(tick), 0, 1, top + 3);
      pen.fillStyle = "#202124";
      pen.fillText((tick / 1e6).toFixed(digits), xOf(tick), top + 12);
    }
    pen.fillText("time into the step (ms)", LEFT + width / 2, top + 32);
    pen.textAlign = "left";
  }

  function draw() {
    const height = rows.length * ROW + AXIS;
    width = holder.clientWidth - LEFT - RIGHT;
    if (width <= 0) return;
    canvas.width = Math.round(holder.clientWidth * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
    drawAxis(rows.length * ROW);
    rows.forEach((row, at) => {
      pen.fillStyle = "#202124";
      pen.fillText(`rank ${row.rank}`, 0, at * ROW + 1 + BAR / 2, LEFT - 6);
      drawRow(row, at * ROW + 1);
    });
    drawPath();
  }

  function describe(row, ns) {
    const at = row.starts.findLastIndex((start) => start <= ns);
    if (at < 0 || ns > row.starts[at] + row.lengths[at]) return "";
    const where = `rank ${row.rank ?? row.ranks[at]}, ${parts[row.parts[at]][0]}`;
    return `${where}, ${duration(row.lengths[at] / 1000)}: ${names[row.names[at]]}`;
  }

  function point({ offsetX: x, offsetY: y }) {
    const row = rows[Math.floor(y / ROW)], critical = describe(path, timeAt(x));
    readout.textContent = [row && describe(row, timeAt(x)), critical && `Critical path: ${critical}`]
      .filter(Boolean).join("\n") || HINT;
    if (dragged === null) return;
    draw();
    pen.fillStyle = "#33228844";
    pen.fillRect(dragged, 0, x - dragged, rows.length * ROW);
  }

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    dragged = event.offsetX;
    point(event);
  };
  canvas.onpointermove = point;
  canvas.onpointerup = canvas.onpointercancel = ({ offsetX: x, type }) => {
    const isZoom = type === "pointerup" && dragged !== null && Math.abs(x - dragged) > 4;
    const ends = isZoom ? [timeAt(Math.min(x, dragged)), timeAt(Math.max(x, dragged))] : [from, to];
    dragged = null;
    show(...ends);
  };
  canvas.ondblclick = () => show(0, whole);

  const buttons = add(controls, "span", "buttons");
  for (const [text, label, left, right] of [
    ["←", "Earlier", -0.5, -0.5], ["+", "Zoom in", 0.25, -0.25],
    ["−", "Zoom out", -0.5, 0.5], ["→", "Later", 0.5, 0.5],
  ]) {
    Object.assign(add(buttons, "button", "", text), { ariaLabel: label, title: label }).onclick =
      () => show(from + left * (to - from), to + right * (to - from));
  }
  add(buttons, "button", "", "Whole step").onclick = () => show(0, whole);
  new ResizeObserver(() => holder.clientWidth - LEFT - RIGHT === width || requestAnimationFrame(draw))
    .observe(holder);
  show(0, whole);
}
