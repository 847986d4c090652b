// A click on a heading sorts its table, and a second one reverses it. Missing values stay last.
for (const heading of document.querySelectorAll(".grid:has(tbody tr + tr) th")) {
  const button = Object.assign(document.createElement("button"), { type: "button" });
  button.append(...heading.childNodes);
  heading.append(button);
  button.onclick = () => {
    const table = heading.closest("table"), isNumber = heading.classList.contains("number");
    const descends = heading.ariaSort ? heading.ariaSort === "ascending" : isNumber;
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    heading.ariaSort = descends ? "descending" : "ascending";
    const rows = [...table.tBodies[0].rows].sort((one, other) => {
      const [a, b] = [one, other].map((row) => row.cells[heading.cellIndex]);
      const order = isNumber
        ? a.dataset.value - b.dataset.value
        : a.textContent.localeCompare(b.textContent, "en", { numeric: true });
      return a.matches(".missing") - b.matches(".missing") || (descends ? -order : order) || 0;
    });
    table.tBodies[0].append(...rows);
  };
}
