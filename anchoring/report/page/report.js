"use strict";
// The report reads without this script. It only unfolds what a link points to, or everything.
function unfoldTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target) target.open = true;
}
function unfoldAll() {
  for (const fold of document.querySelectorAll(".fold, .table")) fold.open = true;
}
for (const link of document.querySelectorAll("nav a[href^='#']")) {
  link.addEventListener("click", () => { document.getElementById(link.hash.slice(1)).open = true; });
}
document.getElementById("unfold").addEventListener("click", unfoldAll);
addEventListener("beforeprint", unfoldAll);
addEventListener("hashchange", unfoldTarget);
unfoldTarget();
