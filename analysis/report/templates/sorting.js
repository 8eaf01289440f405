// Searching and sorting the tables of items.
const collator = new Intl.Collator(undefined, { numeric: true });

for (const panel of document.querySelectorAll(".items")) {
  const body = panel.querySelector("tbody");
  const rows = [...body.rows];
  const headings = [...panel.querySelectorAll("th")];
  const search = panel.querySelector("input");
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());

  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/);
    rows.forEach((row, place) => (row.hidden = !words.every((word) => texts[place].includes(word))));
    panel.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  });

  headings.forEach((heading, column) =>
    heading.querySelector("button").addEventListener("click", () => {
      const direction = heading.ariaSort === "ascending" ? -1 : 1;
      headings.forEach((each) => (each.ariaSort = null));
      heading.ariaSort = direction > 0 ? "ascending" : "descending";
      const text = (row) => row.cells[column].textContent;
      const compare = heading.classList.contains("number")
        ? (a, b) => text(a) - text(b)
        : (a, b) => collator.compare(text(a), text(b));
      body.replaceChildren(...[...rows].sort((a, b) => direction * compare(a, b)));
    }),
  );
}
