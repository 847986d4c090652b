const rounded = (value) => value >= 100
  ? Math.round(value).toLocaleString("en") : String(Number(value.toPrecision(3)));
const duration = (us) => us >= 7200e6 ? `${rounded(us / 3600e6)} h`
  : us >= 120e6 ? `${rounded(us / 60e6)} min` : us >= 1e6 ? `${rounded(us / 1e6)} s`
  : us >= 1e3 ? `${rounded(us / 1e3)} ms` : `${rounded(us)} µs`;

// Users' text only ever becomes a text node.
function add(parent, tag, className = "", text = "") {
  return parent.appendChild(
    Object.assign(document.createElement(tag), { className, textContent: text }));
}

function shape(parent, tag, attributes = {}, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return parent ? parent.appendChild(made) : made;
}

function legendOf(entries) {
  const legend = Object.assign(document.createElement("p"), { className: "key" });
  for (const [name, colour] of entries) add(legend, "span", "", name).style.setProperty("--colour", colour);
  return legend;
}
