// A click on a heading sorts its table, and a second one reverses it. Missing values stay last.
const UNITS = {
  "µs": 1e-6, ms: 1e-3, s: 1, min: 60, h: 3600, hour: 3600, hours: 3600, day: 86400, days: 86400,
  kB: 1e3, MB: 1e6, GB: 1e9, TB: 1e12, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40,
};
// Such as "1,024", "up to 25%", "-3.5 ms" or "0.9 to 1.2 s". A range counts by its first number.
const QUANTITY = /^(?:[a-z]+ (?:to )?|[<>~±])?([-+−]?\d[\d,]*(?:\.\d+)?)(?![-\w])(?: to \S+)? ?([\wµ]*)/;

function amountIn(cell) {
  if (cell.dataset.value) return Number(cell.dataset.value);
  const [, digits, unit] = QUANTITY.exec(cell.textContent) ?? [];
  return Number(digits?.replaceAll(",", "").replace("−", "-")) * (UNITS[unit] ?? 1);
}

function sortBy(heading) {
  const table = heading.closest("table");
  const cells = [...table.tBodies[0].rows].map((row) => row.cells[heading.cellIndex]);
  const given = cells.filter((cell) => cell.textContent && !cell.matches(".missing"));
  const amounts = given.filter((cell) => !Number.isNaN(amountIn(cell)));
  const isNumber = 2 * amounts.length >= given.length;
  const descends = heading.ariaSort ? heading.ariaSort === "ascending" : isNumber;
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.ariaSort = descends ? "descending" : "ascending";
  const order = isNumber
    ? (a, b) => amountIn(a) - amountIn(b)
    : (a, b) => a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  const sorted = (isNumber ? amounts : given).sort((a, b) => descends ? order(b, a) : order(a, b));
  table.tBodies[0].prepend(...sorted.map((cell) => cell.parentNode));
}

// The heading stays plain text, since a button's would be neither selected nor printed.
for (const heading of document.querySelectorAll(".grid:has(tbody tr + tr) th")) {
  const label = add(new DocumentFragment(), "span", "sorts", heading.textContent);
  heading.replaceChildren(Object.assign(label, { role: "button", tabIndex: 0 }));
  heading.onclick = () => sortBy(heading);
  label.onkeydown = (event) => {
    if (![" ", "Enter"].includes(event.key)) return;
    event.preventDefault();
    sortBy(heading);
  };
}

// Cells between tabs. A leading apostrophe keeps a spreadsheet from running users' text.
function asShown(table) {
  const text = (cell) => {
    const shown = cell.innerText.replace(/\s+/g, " ").trim();
    return /^[=+@"-]/.test(shown) && !/^[-+][\d.,]+( ?[\wµ%]+)?$/.test(shown) ? `'${shown}` : shown;
  };
  const spanned = (cell) => text(cell) + "\t".repeat(cell.colSpan - 1);
  const cellsOf = (row) => [...row.querySelectorAll(":scope > :not(.bar)")].filter((cell) => cell.offsetWidth);
  return [...table.rows].map((row) => `${cellsOf(row).map(spanned).join("\t")}\n`).join("");
}
