"use strict";
// The report reads without this script. It unfolds what a link points to, and keeps rows' names in view.
function unfoldTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target) target.open = true;
}
function unfoldAll() {
  for (const fold of document.querySelectorAll(".fold, .table")) fold.open = true;
}
/** Pin a table's columns of names side by side, as far as they leave room for its numbers. */
function pinNames(box) {
  let left = 0;
  for (const heading of box.querySelectorAll("th.name")) {
    const { width } = heading.getBoundingClientRect();
    const fits = left + width <= 0.7 * box.clientWidth;
    for (const row of box.querySelector("table").rows) {
      const cell = row.cells[heading.cellIndex];
      cell.classList.toggle("pinned", fits);
      cell.style.left = fits ? `${left}px` : "";
    }
    left += width;
  }
}
const resized = new ResizeObserver((changes) => changes.forEach(({ target }) => pinNames(target)));
for (const box of document.querySelectorAll(".scroll")) resized.observe(box);
for (const link of document.querySelectorAll("nav a[href^='#']")) {
  link.addEventListener("click", () => { document.getElementById(link.hash.slice(1)).open = true; });
}
document.getElementById("unfold").addEventListener("click", unfoldAll);
addEventListener("beforeprint", unfoldAll);
addEventListener("hashchange", unfoldTarget);
unfoldTarget();
