const search = document.querySelector("input[type=search]");
const boxes = [...document.querySelectorAll("input[type=checkbox]")];
const rows = [...document.querySelectorAll(".row")];
const sections = [...document.querySelectorAll("section")];
const fold = (text) => text.normalize().toLowerCase();
let texts;

function filter() {
  const words = fold(search.value).split(/\s+/).filter(Boolean);
  const statuses = new Set(boxes.filter((box) => box.checked).map((box) => box.value));
  if (words.length) {
    texts ??= rows.map((row) => {
      const parts = [...row.children].filter((part) => part.tagName !== "FIGURE");
      const cause = row.closest("section")?.querySelector("h2");
      return fold([...parts, cause].map((part) => part?.textContent ?? "").join(" "));
    });
  }
  let shown = 0;
  rows.forEach((row, at) => {
    const fits = statuses.has(row.classList[1]) && words.every((word) => texts[at].includes(word));
    if (row.hidden === fits) row.hidden = !fits;
    shown += fits;
  });
  for (const section of sections) {
    section.hidden = !section.querySelector(".row:not([hidden])");
    const more = section.querySelector(".more");
    if (more) more.open = words.length > 0;
  }
  document.querySelector("output").value = `${shown} of ${rows.length} shown`;
}

document.querySelector("nav").addEventListener("input", filter);
// Also once the browser has put back the controls of a reloaded page.
addEventListener("pageshow", filter);
