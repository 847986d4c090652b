// Draws each tree as a table of its unfolded rows.
function drawOutline(holder, { parents, levels, words, word_of_row, left_out, measures }) {
  const bare = (name) => name.trim().replace(new RegExp(left_out, "g"), "").replace(/\s+/g, " ").toLowerCase();
  const names = word_of_row.map((word) => words[word]), bareWords = words.map(bare);
  const FIRST_CHILDREN = 8, MOST_FOUND = 50, DOMINANT = 0.5;
  const NOT_FOUND = "Not found. The tree leaves out the smallest entries.";
  const children = names.map(() => []), roots = [];
  parents.forEach((parent, row) => (parent === null ? roots : children[parent]).push(row));
  const sortable = measures.filter((measure) => measure.whole);
  const unfolded = new Set(), listedInFull = new Set(), found = new Set(), revealed = new Set();
  let order = sortable[0];

  const classOf = (measure) => measure.whole ? "number" : "number minor";
  const cost = (row) => order?.values[row] ?? 0;
  const sorted = (rows) => [...rows].sort(
    (a, b) => (levels[a] === "rest") - (levels[b] === "rest") || cost(b) - cost(a));

  // Goes on through children that hold most of their parent, so that one click gets somewhere.
  function unfold(row, least) {
    while (children[row].length) {
      unfolded.add(row);
      const [costliest] = sorted(children[row]);
      if (children[row].length > 1 && !(cost(costliest) > least * cost(row))) return;
      row = costliest;
    }
  }

  function startOver(change) {
    for (const rows of [unfolded, listedInFull, found, revealed]) rows.clear();
    status.textContent = "";
    change();
    draw();
  }

  function followCostliest(measure, least) {
    order = measure;
    search.value = "";
    startOver(() => unfold(roots.find(cost) ?? roots[0], least));
  }

  function find() {
    const wanted = bare(search.value).replace(/(…|\.\.\.)$/, "");
    if (!wanted) return followCostliest(order, DOMINANT);
    startOver(() => {
      const rows = [...names.keys()].filter((row) => bareWords[word_of_row[row]].includes(wanted));
      for (const row of sorted(rows).slice(0, MOST_FOUND)) {
        found.add(row);
        for (let at = row; at !== null; at = parents[at]) revealed.add(at);
      }
      for (const row of revealed) if (parents[row] !== null) unfolded.add(parents[row]);
      status.textContent = !rows.length ? NOT_FOUND : `${rows.length} found`
        + (rows.length > MOST_FOUND ? `, the costliest ${MOST_FOUND} shown` : "") + together(rows);
    });
  }

  // A row inside another that was found is counted there already. Parents come before children.
  function together(rows) {
    const matches = new Set(rows), inside = [];
    parents.forEach((parent, row) => { inside[row] = inside[parent] || matches.has(parent); });
    const outermost = rows.filter((row) => !inside[row]);
    const sums = sortable.flatMap(({ heading, values }) => {
      const us = outermost.reduce((sum, row) => sum + (values[row] ?? 0), 0);
      return us ? [`${heading.toLowerCase()} ${duration(us)}`] : [];
    });
    const least = levels.includes("rest") ? " at least" : "";
    return sums.length ? `; together${least}: ${sums.join(", ")}` : "";
  }

  function addPath(indent, tag, className, text, row, action) {
    const line = add(body, "tr"), cell = add(line, "td", "path");
    cell.style.setProperty("--indent", Math.min(indent, 22));
    const label = add(cell, tag, className, text);
    label.dataset.row = row;
    if (action) label.onclick = () => {
      action();
      draw();
      body.querySelector(`[data-row="${row}"]`)?.focus({ preventScroll: true });
    };
    return [line, label];
  }

  function addValue(line, measure, row) {
    const value = measure.values[row], cell = add(line, "td", classOf(measure));
    if (!value) return;
    cell.textContent = measure.unit === "us" ? duration(value) : rounded(value);
    if (measure.notes) add(cell, "small", "", measure.notes[row]);
    if (!measure.whole) return;
    const part = measure.part?.[row] ?? 0, bar = add(cell, "span", "bar");
    for (const piece of [value - part, part]) {
      add(bar, "i").style.width = `${100 * piece / measure.whole}%`;
    }
    cell.title = `${rounded(100 * value / measure.whole)}%`
      + (part ? `; ${duration(part)} in the backward pass` : "");
  }

  function addRow(row, indent) {
    const own = children[row], level = levels[row];
    const toggle = own.length && (() => unfolded.delete(row) || unfold(row, DOMINANT));
    const [line, label] = addPath(indent, toggle ? "button" : "div", level, "", row, toggle);
    if (toggle) label.setAttribute("aria-expanded", unfolded.has(row));
    if (level !== "root" && level !== "rest") add(label, "span", `level ${level}`, level);
    add(label, "span", found.has(row) ? "text found" : "text", names[row]).title = names[row];
    for (const measure of measures) addValue(line, measure, row);
    if (!unfolded.has(row)) return;
    const leadsToFound = own.some((child) => revealed.has(child));
    const first = sorted(own).filter(
      (child, at) => leadsToFound ? revealed.has(child) : at < FIRST_CHILDREN);
    const listed = listedInFull.has(row) || first.length === own.length - 1 ? sorted(own) : first;
    const inner = indent + (own.length > 1 ? 0.9 : 0.3);
    for (const child of listed) addRow(child, inner);
    if (listed.length < own.length) {
      const text = `show ${own.length - listed.length} more`;
      const [more] = addPath(inner, "button", "more", text, row, () => listedInFull.add(row));
      add(more, "td").colSpan = measures.length;
    }
  }

  function draw() {
    body.replaceChildren();
    for (const root of roots) addRow(root, 0.2);
  }

  const controls = add(holder, "div", "controls"), search = add(controls, "input");
  Object.assign(search, { type: "search", placeholder: "Find a name", ariaLabel: "Find a name" });
  search.oninput = find;
  for (const measure of sortable) {
    add(controls, "button", "", `Costliest: ${measure.heading.toLowerCase()}`).onclick =
      () => followCostliest(measure, 0);
  }
  add(controls, "button", "", "Fold all").onclick = () => startOver(() => { search.value = ""; });
  const status = add(controls, "output"), table = add(add(holder, "div", "rows"), "table");
  const headings = add(add(table, "thead"), "tr"), body = add(table, "tbody");
  add(headings, "th", "", "Name");
  for (const measure of measures) add(headings, "th", classOf(measure), measure.heading);
  followCostliest(order, DOMINANT);
}
