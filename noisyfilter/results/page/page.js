"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const PAGE_SIZE = 24;
const count = (value) => value.toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const className = (code) => data.classes[code] ?? "no label";

// Strings become text nodes, so nothing in the data is ever parsed as HTML.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
const option = (value, text) => make("option", { value }, text);

function table(head, rows) {
  const line = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  return make("table", {}, line("th", head), ...rows.map((cells) => line("td", cells)));
}

// Verdicts

const verdicts = new Map(data.review.verdicts.map((entry) => [entry.row, entry]));
const cards = [];
let unsaved = false;

function rule(row, verdict, code) {
  const { given } = data.samples[row];
  if (verdict === "relabel" && code === given) verdict = "keep";
  const entry = { row, given: data.keys[given], verdict };
  if (verdict === "relabel") entry.label = data.keys[code];
  if (verdict) verdicts.set(row, entry);
  else verdicts.delete(row);
  unsaved = true;
  showVerdicts();
}

function showVerdicts() {
  cards.forEach((card) => card.refresh());
  $("tally").textContent = `${count(verdicts.size)} reviewed`;
  $("download").disabled = verdicts.size === 0;
}

$("download").onclick = () => {
  const sorted = [...verdicts.values()].sort((a, b) => a.row - b.row);
  const text = JSON.stringify({ ...data.review, verdicts: sorted }, null, 1);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  make("a", { href, download: "review.json" }).click();
  unsaved = false;
};
addEventListener("beforeunload", (event) => unsaved && verdicts.size && event.preventDefault());

// Cards

function preview(row) {
  const { image, text } = data.samples[row];
  if (image) return make("img", { src: image, alt: `Sample ${row}` });
  return make("div", { className: "text" }, text);
}

function figure(row, captionClass = "") {
  const { given, name } = data.samples[row];
  const caption = make("figcaption", { className: captionClass }, className(given));
  return make("figure", { title: `#${row} ${name ?? ""}` }, preview(row), caption);
}

function scoreText(score) {
  if (!data.calibrated) return `score ${score.toFixed(2)}`;
  return score > 0.995 ? ">99% wrong" : `${Math.round(100 * score)}% wrong`;
}

function classPicker(row) {
  const picker = make("select", { ariaLabel: "Pick another class" }, option("", "Other"));
  // Filled on first use: there may be thousands of classes.
  picker.fill = () => {
    if (picker.length === 1) data.classes.forEach((name, code) => picker.append(option(code, name)));
  };
  picker.onfocus = picker.onpointerdown = picker.fill;
  picker.onchange = () => rule(row, picker.value && "relabel", Number(picker.value));
  return picker;
}

function makeCard(row) {
  const sample = data.samples[row];
  const suggests = sample.suggested !== sample.given;
  const layout = sample.image ? "" : " textual";
  const button = (text, ...ruling) => {
    const element = make("button", { choose: () => rule(row, ...ruling) }, text);
    element.onclick = () => (element.ariaPressed === "true" ? rule(row) : element.choose());
    return element;
  };
  const keep = button("Keep", "keep");
  const accept = button("Accept", "relabel", sample.suggested);
  const drop = button("Drop", "drop");
  const picker = classPicker(row);
  accept.disabled = !suggests;

  const facts = make("div", { className: "facts" },
    make("small", {}, "Given"), make("span", { className: "given" }, className(sample.given)),
    make("small", {}, "Suggested"),
    make("span", { className: "suggested" }, suggests ? className(sample.suggested) : "none"),
    make("span", { className: "badge" }, scoreText(sample.score)));
  const card = make("article", { className: "card", tabIndex: 0 },
    make("div", { className: `top${layout}` }, preview(row), facts),
    make("span", { className: "caption" }, [`#${row}`, sample.outcome, sample.name].filter(Boolean).join(" · ")),
    make("div", {}, make("span", { className: "caption" }, "Nearest neighbours and their labels"),
      make("div", { className: `neighbours${layout}` }, ...sample.neighbours.map((other) => figure(other)))),
    make("div", { className: "actions" }, keep, accept, picker, drop));
  card.dataset.row = row;

  card.refresh = () => {
    const { verdict, label } = verdicts.get(row) ?? {};
    const accepted = verdict === "relabel" && label === data.keys[sample.suggested];
    const other = verdict === "relabel" && !accepted;
    keep.ariaPressed = String(verdict === "keep");
    accept.ariaPressed = String(accepted);
    drop.ariaPressed = String(verdict === "drop");
    if (other) picker.fill();
    picker.value = other ? data.keys.indexOf(label) : "";
    picker.classList.toggle("chosen", other);
    card.classList.toggle("reviewed", Boolean(verdict));
  };
  const next = () => {
    if (!card.nextSibling && card.parentNode === $("gallery")) showMore();
    card.nextSibling?.focus();
  };
  const keys = {
    k: () => (keep.choose(), next()),
    a: () => suggests && (accept.choose(), next()),
    d: () => (drop.choose(), next()),
    o: () => picker.focus(),
    u: () => rule(row),
    arrowright: next,
    arrowleft: () => card.previousSibling?.focus(),
  };
  card.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const action = event.target === picker ? { enter: next, escape: () => card.focus() } : keys;
    if (!action[event.key.toLowerCase()]) return;
    event.preventDefault();
    action[event.key.toLowerCase()]();
  };
  card.refresh();
  cards.push(card);
  return card;
}

// The gallery

let matching = [];

function showMore() {
  const shown = $("gallery").childElementCount;
  $("gallery").append(...matching.slice(shown, shown + PAGE_SIZE).map(makeCard));
  $("more").hidden = shown + PAGE_SIZE >= matching.length;
}

function filterGallery() {
  const [code, outcome] = [$("class-filter").value, $("action-filter").value];
  matching = data.suspects.filter((row) => {
    const sample = data.samples[row];
    return (!code || sample.given === Number(code)) && (!outcome || sample.outcome === outcome);
  });
  $("gallery").replaceChildren();
  showMore();
}

function drawSuspects() {
  const shown = data.suspects.length;
  const distinct = (key) => [...new Set(data.suspects.map((row) => data.samples[row][key]))];
  const codes = distinct("given").sort((a, b) => a - b);
  $("class-filter").append(option("", "All"), ...codes.map((code) => option(code, className(code))));
  $("action-filter").append(option("", "All"), ...distinct("outcome").map((name) => option(name, name)));
  $("class-filter").onchange = $("action-filter").onchange = filterGallery;
  $("more").onclick = showMore;
  const which = !data.flagged ? "These were not flagged, but have the highest scores."
    : shown < data.flagged ? `The ${count(shown)} most suspect of ${count(data.flagged)}.`
    : "Most suspect first.";
  $("suspects-lead").textContent = `${which} Rule on them, download the file, and pass it back as review.`;
  $("suspects").hidden = !shown && !data.outliers.length;
  filterGallery();
}

// Figures

function drawMatrix() {
  const { classes, shares } = data.matrix;
  const errors = shares.flatMap((line, i) => line.filter((_, j) => i !== j));
  const worst = Math.max(0.01, ...errors);
  const cell = (share, i, j) => {
    const title = `True ${className(classes[i])}, given ${className(classes[j])}: ${percent(share)}`;
    const element = make("td", { title }, share >= 0.0005 ? (100 * share).toFixed(share < 0.0995 ? 1 : 0) : "");
    const strength = Math.round((80 * share) / worst);
    element.style.background = i === j ? "var(--page)" : `color-mix(in srgb, var(--wrong) ${strength}%, transparent)`;
    if (i !== j && strength > 55) element.style.color = "var(--card)";
    return element;
  };
  const head = classes.map((code) => make("th", {}, make("span", {}, className(code))));
  const lines = shares.map((line, i) =>
    make("tr", {}, make("th", {}, className(classes[i])), ...line.map((share, j) => cell(share, i, j))));
  $("matrix").append(make("table", {}, make("tr", {}, make("th", {}), ...head), ...lines));
  const part = classes.length < data.classes.length ? ` Only the ${classes.length} noisiest classes are shown.` : "";
  $("noise-lead").textContent = `Of the samples that seem to belong to the row's class, the percentage given the column's label.${part}`;
  $("noise").hidden = !errors.some((share) => share > 0);
}

function drawMap() {
  const palette = ["#3b78c4", "#ee8a1d", "#3a9e57", "#d6453d", "#9066c2", "#8c5a4a", "#e377c2", "#7f858c", "#b5b82a", "#1db4c9"];
  const colour = (code) => palette[code] ?? `hsl(${(code * 137.5) % 360} 55% 55%)`;
  const svg = (tag) => document.createElementNS($("points").namespaceURI, tag);
  for (const [x, y, code, flagged, row] of [...data.map].sort((a, b) => a[3] - b[3])) {
    const [point, title] = [svg("circle"), svg("title")];
    const attributes = { cx: 600 * x, cy: 480 * y, r: flagged ? 4.2 : 3.2, fill: colour(code), class: flagged ? "flagged" : "" };
    for (const [name, value] of Object.entries(attributes)) point.setAttribute(name, value);
    title.textContent = `#${row} ${className(code)}`;
    point.append(title);
    $("points").append(point);
  }
  if (data.classes.length <= 30) {
    const entry = (name, code) => make("span", {}, make("i", { style: `background: ${colour(code)}` }), name);
    $("legend").append(...data.classes.map(entry));
  }
  $("map").hidden = !data.map.length;
}

function drawTables() {
  const worst = Math.max(0.01, ...data.perClass.map(([, size, flagged]) => flagged / (size || 1)));
  const classRows = data.perClass.map(([code, size, flagged, relabeled, masked]) => {
    const share = flagged / (size || 1);
    const bar = make("span", {}, make("i", { className: "bar", style: `width: ${(120 * share) / worst}px` }), percent(share));
    return [className(code), count(size), count(flagged), bar, count(relabeled), count(masked)];
  });
  $("class-table").append(table(["Given label", "Samples", "Flagged", "Share", "Relabeled", "Masked"], classRows));
  const all = data.perClass.length === data.classes.length;
  $("classes-lead").textContent = all ? "Most flagged first." : `The ${data.perClass.length} most flagged of ${count(data.classes.length)}.`;

  const passes = data.history.map((pass) => [String(pass.epoch), ...[pass.flagged, pass.relabeled, pass.masked].map(count),
    percent(pass.noise_rate), pass.seconds.toFixed(1)]);
  $("history-table").append(table(["Epoch", "Flagged", "Relabeled", "Masked", "Noise rate", "Seconds"], passes));
  $("history").hidden = !passes.length;
}

function drawOddities() {
  for (const rows of data.duplicates) {
    const conflict = data.samples[rows[0]].given !== data.samples[rows[1]].given;
    const caption = (row) => make("span", { className: "caption" }, `#${row} ${data.samples[row].name}`);
    const half = (row) => make("div", {}, figure(row, conflict ? "conflict" : ""), caption(row));
    $("pairs").append(make("div", { className: "pair" }, ...rows.map(half)));
  }
  $("duplicates-lead").textContent = `${count(data.duplicateCount)} samples have a near-duplicate. Pairs whose labels conflict come first, in red.`;
  $("duplicates").hidden = !data.duplicates.length;
  $("strays").append(...data.outliers.map(makeCard));
  $("outliers-lead").textContent = `${count(data.outlierCount)} sample(s) lie far from all others.`;
  $("outliers").hidden = !data.outliers.length;
}

for (const id of ["headline", "outcome", "setup"]) $(id).textContent = data[id];
$("notes").append(...data.notes.map((note) => make("p", { className: "note" }, note)));
[drawSuspects, drawMatrix, drawMap, drawTables, drawOddities, showVerdicts].forEach((draw) => draw());
for (const section of document.querySelectorAll("section:not([hidden])")) {
  $("contents").append(make("a", { href: `#${section.id}` }, section.querySelector("h2").textContent));
}
