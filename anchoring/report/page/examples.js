"use strict";
// Users' text reaches the page only as text nodes, through `append`. Nothing here parses HTML.
// browser.py writes the data that `readJob` reads.

const PAGE_ROWS = 100;
const CLEAN_COLOUR = "#1d2329";
const CUT_COLOURS = ["#d62f2f", "#8a949e", "#0a62a3", "#009e73", "#e69f00", "#7b52b8", "#56b4e9", "#cc79a7"];

const byId = (id) => document.getElementById(id);

/**
 * Each study's part of the page, which its own script adds. `read(data, depth)` gives a Map from an example's
 * place to what the study has on it, and `show(found, example)` its elements. With `column`, a title, the
 * `label` of what was found is also a column of the list, with a filter.
 */
const PANELS = {};
const state = { job: null, matches: [], sort: null, descending: false, page: 0, chosen: null };

function fillIn(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child !== null));
  return element;
}
const html = (tag, attributes, ...children) => fillIn(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fillIn(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const range = (count) => Array.from({ length: count }, (_, index) => index);
const counted = (count) => count.toLocaleString("en");
const fixed = (value, decimals) => (value === null ? "" : value.toFixed(decimals));
function signed(value, decimals) {
  if (value === null) return "";
  const size = Math.abs(value).toFixed(decimals);
  return (Number(size) === 0 ? "" : value < 0 ? "−" : "+") + size;
}

/** Every second piece is an exact span. A piece that is itself a list has a copy in every second place. */
function text(pieces) {
  const copy = (piece, at) => (at % 2 ? html("span", { class: "copy" }, piece) : piece);
  const show = (piece, at) => (Array.isArray(piece) ? piece.map(copy) : at % 2 ? html("mark", {}, piece) : piece);
  return html("span", { class: "text", dir: "auto" }, pieces.map(show));
}
const plain = (pieces) => pieces.flat().join("");

/** Letters that Unicode does not split into a plain letter and an accent. */
const PLAIN_LETTERS = {
  ł: "l", ı: "i", ø: "o", đ: "d", ð: "d", ħ: "h", ŧ: "t", ŋ: "n", ə: "e", ß: "ss", æ: "ae", œ: "oe", þ: "th", ς: "σ",
};

/** Text as it is typed on a plain keyboard: without case, accents, apostrophes or typographic marks. */
function searchable(words) {
  return words
    .replace(/['‘’‚‛′´`ʻʼʾʿ\p{Cf}]/gu, "")
    .replace(/[“”„‟«»″]/g, '"')
    .replace(/\p{Dash}/gu, "-")
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{Diacritic}/gu, "")
    .replace(/[^\0-\x7f]/g, (letter) => PLAIN_LETTERS[letter] ?? letter);
}

// Reading a job

function decoded(base64, Type) {
  const letters = atob(base64);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Type(bytes.buffer);
}

/** Each example's row of `width` values. Only examples whose item in `present` is not null have one. */
function rowsOf(values, width, present) {
  let row = 0;
  return present.map((item) => (item === null ? null : values.subarray(width * row, width * ++row)));
}

function readJob(index) {
  const data = JSON.parse(document.querySelectorAll("script.job")[index].textContent);
  const { depth } = data;
  const clean = rowsOf(decoded(data.cleanCurves, Uint8Array), depth, data.clean);
  const cuts = data.cuts.map((cut) => ({ ...cut, curves: rowsOf(decoded(cut.curves, Uint8Array), depth, cut.delta) }));
  const examples = data.id.map((id, at) => {
    const scored = data.clean[at] !== null;
    const example = {
      at, id, question: data.question[at], response: data.response[at], gold: data.gold[at],
      grade: data.right[at] ? "right" : "wrong", dropped: data.dropped[at],
      layer: data.layer[at], clean: data.clean[at], cleanCurve: clean[at],
      verdict: scored ? (data.saysRight[at] ? "right" : "wrong") : null,
      pathway: scored ? (cuts[0].flipped[at] ? "Q-Anchored" : "A-Anchored") : data.dropped[at] ? "dropped" : null,
    };
    example.words = searchable([plain(example.question), plain(example.response), example.gold, id].join("\n"));
    return example;
  });
  const panels = Object.entries(data.studies).map(([name, own]) => (
    { name, ...PANELS[name], found: PANELS[name].read(own, depth) }
  ));
  return { examples, cuts, depth, total: data.total, panels };
}

// The list

const deltaOf = (example) => state.job.cuts[byId("cut").selectedIndex]?.delta[example.at] ?? null;
const listedPanels = () => state.job.panels.filter((panel) => panel.column);
const labelOf = (panel, example) => panel.found.get(example.at)?.label ?? null;

function columns() {
  const words = (key) => ({ key: (one) => plain(one[key]), show: (one) => text(one[key]), kind: "words" });
  const word = (key) => ({ key: (one) => one[key], show: (one) => html("span", { class: one[key] === "wrong" ? "wrong" : "" }, one[key]) });
  const number = (key, show) => ({ key, show: (one) => show(key(one)), kind: "number" });
  return [
    { title: "Question", ...words("question") },
    { title: "Response", ...words("response") },
    { title: "Grade", ...word("grade") },
    { title: "Probe says", ...word("verdict") },
    { title: "P(right)", ...number((one) => one.clean, (value) => fixed(value, 3)) },
    { title: "ΔP", ...number(deltaOf, (value) => signed(value, 1)) },
    { title: "Pathway", ...word("pathway") },
    ...listedPanels().map((panel) => (
      { title: panel.column, key: (one) => labelOf(panel, one), show: (one) => labelOf(panel, one) }
    )),
  ];
}

function filtered() {
  const terms = searchable(byId("search").value).split(/\s+/).filter(Boolean);
  const tests = terms.map((term) => (one) => one.words.includes(term));
  for (const key of ["grade", "verdict", "pathway"]) {
    const wanted = byId(key).value;
    if (wanted) tests.push((one) => one[key] === wanted);
  }
  for (const panel of listedPanels()) {
    const wanted = byId(`filter-${panel.name}`).value;
    if (wanted) tests.push((one) => labelOf(panel, one) === wanted);
  }
  const [low, high] = [byId("low").valueAsNumber, byId("high").valueAsNumber];
  if (!isNaN(low)) tests.push((one) => deltaOf(one) !== null && deltaOf(one) >= low);
  if (!isNaN(high)) tests.push((one) => deltaOf(one) !== null && deltaOf(one) <= high);
  return state.job.examples.filter((one) => tests.every((test) => test(one)));
}

/** Examples without a value come last in either direction. */
function sorted(examples) {
  const column = columns().find((one) => one.title === state.sort);
  if (!column) return examples;
  const compare = column.kind === "number" ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  const keyed = examples.map((one) => [column.key(one), one]);
  const known = keyed.filter(([key]) => key !== null).sort(([a], [b]) => (state.descending ? compare(b, a) : compare(a, b)));
  return [...known, ...keyed.filter(([key]) => key === null)].map(([, one]) => one);
}

function showList() {
  state.matches = sorted(filtered());
  byId("count").textContent = `${counted(state.matches.length)} of ${counted(state.job.examples.length)} examples`;
  for (const heading of byId("rows").querySelectorAll("th")) {
    const order = state.descending ? "descending" : "ascending";
    heading.setAttribute("aria-sort", heading.textContent === state.sort ? order : "none");
  }
  showPage(0);
}

function refresh() {
  showList();
  choose(state.matches[0] ?? null);
}

/** Headings are made once for a job, so that sorting leaves the focus on the one that was pressed. */
function showHeadings() {
  const headings = columns().map((column) => {
    const button = html("button", {}, column.title);
    button.onclick = () => {
      Object.assign(state, { descending: state.sort === column.title && !state.descending, sort: column.title });
      refresh();
    };
    return html("th", { class: column.kind ?? "" }, button);
  });
  byId("rows").querySelector("thead").replaceChildren(html("tr", {}, headings));
}

function showPage(page) {
  state.page = page;
  const [shown, pages] = [columns(), Math.max(1, Math.ceil(state.matches.length / PAGE_ROWS))];
  const rows = state.matches.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS).map((example) => {
    const cells = shown.map((column) => html("td", { class: column.kind ?? "" }, column.show(example)));
    const row = html("tr", { "data-at": example.at, "aria-selected": example === state.chosen }, cells);
    row.onclick = () => choose(example);
    return row;
  });
  byId("rows").querySelector("tbody").replaceChildren(...rows);
  byId("rows").scrollTop = 0;
  byId("page").textContent = `Page ${page + 1} of ${pages}`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === pages - 1;
}

/** Choose an example, and bring its row into view if the list has it. */
function goTo(example) {
  const page = Math.floor(state.matches.indexOf(example) / PAGE_ROWS);
  if (page >= 0 && page !== state.page) showPage(page);
  choose(example);
  byId("rows").querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
}

/** Turn a page and choose its first example, from which the arrow keys then go on. */
function turnPage(step) {
  goTo(state.matches[(state.page + step) * PAGE_ROWS]);
  const [pressed, other] = step > 0 ? ["next", "previous"] : ["previous", "next"];
  if (byId(pressed).disabled) byId(other).focus();
}

// One example

function choose(example) {
  state.chosen = example;
  for (const row of byId("rows").querySelectorAll("tbody tr")) {
    row.setAttribute("aria-selected", Number(row.dataset.at) === example?.at);
  }
  const parts = example ? [texts(example), story(example)] : [html("p", { class: "quiet" }, "No example matches.")];
  if (example?.verdict) parts.push(cutsPart(example), ...state.job.panels.map((panel) => panelPart(panel, example)));
  byId("detail").replaceChildren(...parts.flat().filter(Boolean));
  writeAddress();
}

function texts(example) {
  const rows = { Question: example.question, Response: example.response, Gold: [example.gold], Id: [example.id] };
  return html("dl", {}, Object.entries(rows).map(([name, pieces]) => [html("dt", {}, name), html("dd", {}, text(pieces))]));
}

function story(example) {
  const said = [`The answer is graded ${example.grade}. `];
  if (example.dropped) said.push(`It is left out of the curves: ${example.dropped}.`);
  else if (!example.verdict) said.push("No probe's score is saved for it: the report says what is missing.");
  else {
    const effect = example.pathway === "Q-Anchored" ? "flips that verdict" : "leaves that verdict as it is";
    said.push(
      `At its fold's best layer, ${example.layer}, the probe says ${example.verdict}, with P(right) ${fixed(example.clean, 3)}. `,
      "Cutting attention to the ", html("mark", {}, "marked"), ` question tokens ${effect}, so it is `,
      html("strong", {}, example.pathway), ".",
    );
  }
  if (example.response.some(Array.isArray)) {
    said.push(" In the response, ", html("span", { class: "copy" }, "underlined"), " words are copies of the question's.");
  }
  return html("p", { id: "story" }, said);
}

function table(id, headings, rows) {
  const cells = (tag, row) => html("tr", {}, row.map((cell, at) => html(tag, { class: at ? "number" : "" }, cell)));
  return html("table", { id }, html("thead", {}, cells("th", headings)), html("tbody", {}, rows.map((row) => cells("td", row))));
}
const swatch = (colour) => html("span", { class: "swatch", style: `background:${colour}` });
const note = (words) => html("p", { class: "quiet" }, words);

function cutsPart(example) {
  const { at, layer } = example;
  const percent = (curve) => Array.from(curve, (value) => value / 100);
  const lines = [{ label: "clean", colour: CLEAN_COLOUR, values: percent(example.cleanCurve) }];
  const rows = [[[swatch(CLEAN_COLOUR), "clean"], "", fixed(lines[0].values[layer], 2), "", ""]];
  state.job.cuts.forEach((cut, index) => {
    const colour = CUT_COLOURS[index % CUT_COLOURS.length];
    if (!cut.curves[at]) return rows.push([cut.label, "none", "", "", ""]);
    const values = percent(cut.curves[at]);
    // Among many cuts only the reference and the chosen one are drawn, since colours would repeat.
    const drawn = state.job.cuts.length <= CUT_COLOURS.length || index === 0 || index === byId("cut").selectedIndex;
    const own = index && state.job.cuts.length > CUT_COLOURS.length ? CUT_COLOURS[2] : colour;
    if (drawn) lines.push({ label: cut.label, colour: own, values });
    const name = [swatch(drawn ? own : "none"), cut.label];
    rows.push([name, String(cut.tokens[at]), fixed(values[layer], 2), signed(cut.delta[at], 1), cut.flipped[at] ? "flips" : "holds"]);
  });
  return [
    html("h2", {}, "P(right) by layer, under each cut"),
    chart("cuts-chart", lines, layer, [0, 0.25, 0.5, 0.75, 1], 0.5),
    table("cuts", [`At layer ${layer}`, "Tokens cut", "P(right)", "ΔP", "Verdict"], rows),
    note("ΔP is the change, in points, in the probability of the probe's clean verdict. Below zero, the cut weakens it."),
    state.job.cuts.length > CUT_COLOURS.length ? note("To draw another cut, choose it under “ΔP under”.") : null,
  ];
}

function panelPart(panel, example) {
  const found = panel.found.get(example.at);
  return [html("h2", {}, panel.title), ...(found ? panel.show(found, example) : [note("The study did not include this example.")])];
}

// Charts

/** Round numbers that span `values` and zero. */
function ticks(values) {
  const [low, high] = [Math.min(-0.5, ...values), Math.max(0.5, ...values)];
  const step = roundStep((high - low) / 5);
  const first = Math.floor(low / step);
  return range(Math.ceil(high / step) - first + 1).map((index) => Number(((first + index) * step).toPrecision(6)));
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

/** Lines by layer, with the `best` layer shaded and a rule at `threshold`. A layer's values show on hover. */
function chart(id, lines, best, yTicks, threshold) {
  const [width, height, left, right, top, bottom] = [520, 190, 38, 10, 8, 32];
  const layers = range(state.job.depth);
  const band = (width - left - right) / layers.length;
  const x = (layer) => left + (layer + 0.5) * band;
  const y = (value) => top + ((height - top - bottom) * (yTicks.at(-1) - value)) / (yTicks.at(-1) - yTicks[0]);
  const column = (layer, fill, ...children) =>
    svg("rect", { x: x(layer) - band / 2, y: top, width: band, height: height - top - bottom, fill }, children);
  const every = roundStep(Math.max(1, layers.length / 8));
  const values = (layer) => lines.map((line) => `\n${line.label}: ${line.values[layer].toFixed(2)}`);
  return svg("svg", { id, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": lines.map((line) => line.label).join(", ") },
    column(best, "#e9ecef"),
    yTicks.map((tick) => [
      svg("line", { x1: left, x2: width - right, y1: y(tick), y2: y(tick), stroke: tick === threshold ? "#8a949e" : "#e9ecef" }),
      svg("text", { x: left - 5, y: y(tick) + 4, "text-anchor": "end" }, String(tick).replace("-", "−")),
    ]),
    layers.filter((layer) => layer % every === 0).map((layer) =>
      svg("text", { x: x(layer), y: height - bottom + 14, "text-anchor": "middle" }, String(layer))),
    svg("text", { x: (left + width - right) / 2, y: height - 3, "text-anchor": "middle" }, "Layer"),
    lines.map((line) => [
      svg("polyline", {
        points: line.values.map((value, layer) => `${x(layer)},${y(value)}`).join(" "),
        fill: "none", stroke: line.colour, "stroke-width": 1.8, "stroke-linejoin": "round",
      }),
      svg("circle", { cx: x(best), cy: y(line.values[best]), r: 3, fill: line.colour }),
    ]),
    layers.map((layer) => column(layer, "transparent", svg("title", {}, `Layer ${layer}`, values(layer)))),
  );
}

// Opening a job

function studyFilter(panel) {
  const id = `filter-${panel.name}`;
  const labels = [...new Set([...panel.found.values()].map((one) => one.label))].sort();
  const select = html("select", { id }, html("option", { value: "" }, "any"), labels.map((label) => html("option", {}, label)));
  if (labels.includes(byId(id)?.value)) select.value = byId(id).value;
  return html("label", {}, `${panel.column} `, select);
}

function openJob() {
  const job = (state.job = readJob(byId("job").selectedIndex));
  const cut = byId("cut").value;
  byId("cut").replaceChildren(...job.cuts.map((one) => new Option(one.label, one.label, false, one.label === cut)));
  byId("study-filters").replaceChildren(...listedPanels().map(studyFilter));
  byId("cap").textContent = job.total > job.examples.length
    ? `The page holds a random ${counted(job.examples.length)} of this job's ${counted(job.total)} examples.`
    : "";
  showHeadings();
}

// The address, which holds the job, the example, the filters and the order

const filterFields = () => [...byId("filters").querySelectorAll("input, select")];

function writeAddress() {
  const place = new URLSearchParams({ job: byId("job").value });
  for (const field of filterFields()) {
    if (field.value && field.selectedIndex !== 0) place.set(field.id, field.value);
  }
  if (columns().some((column) => column.title === state.sort)) {
    place.set("sort", state.sort);
    if (state.descending) place.set("order", "descending");
  }
  if (state.chosen) place.set("id", state.chosen.id);
  history.replaceState(null, "", `#${place}`);
}

/** Give a field its value in the address. If it cannot take that value, return false and leave it. */
function takeValue(field, place) {
  const [before, wanted] = [field.value, place.get(field.id) ?? field.value];
  field.value = wanted;
  if (field.value === wanted) return true;
  field.value = before;
  return false;
}

function openAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  byId("filters").reset();
  byId("job").selectedIndex = 0;
  const hasJob = takeValue(byId("job"), place);
  openJob();
  const refused = filterFields().filter((field) => !takeValue(field, place));
  Object.assign(state, { sort: place.get("sort"), descending: place.get("order") === "descending", chosen: null });
  showList();
  const example = place.has("id") ? state.job.examples.find((one) => one.id === place.get("id")) : state.matches[0];
  if (!hasJob) showNotHere(`The job “${place.get("job")}” is not on this page.`);
  else if (place.has("id") && !example) showNotHere(`This job has no id “${place.get("id")}” on this page. ${byId("cap").textContent}`);
  else if (refused.length) showNotHere(`This job has no ${refused[0].id} “${place.get(refused[0].id)}”.`);
  else goTo(example ?? null);
}

/** No other example opens in its place, and the address stays as it was given. */
function showNotHere(reason) {
  const words = [html("strong", {}, "That example is not here. "), reason];
  byId("detail").replaceChildren(html("p", { class: "notice", role: "alert" }, words), note("Choose another in the list."));
}

byId("job").onchange = () => {
  openJob();
  refresh();
};
byId("filters").oninput = (event) => {
  showList();
  const stays = event.target === byId("cut") && state.matches.includes(state.chosen);
  goTo(stays ? state.chosen : state.matches[0] ?? null);
};
byId("filters").onsubmit = (event) => event.preventDefault();
byId("clear").onclick = () => {
  byId("filters").reset();
  state.sort = null;
  refresh();
};
byId("previous").onclick = () => turnPage(-1);
byId("next").onclick = () => turnPage(1);
addEventListener("hashchange", openAddress);
addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || event.target.matches("select, [type=number]")) return;
  event.preventDefault();
  const example = state.matches[state.matches.indexOf(state.chosen) + step];
  if (example) goTo(example);
});
addEventListener("DOMContentLoaded", openAddress); // after the studies' scripts
