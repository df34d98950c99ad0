// The lists that take verdicts.

// Of a two-sided 90% interval.
const Z = 1.645;
const FILTERS = { "class-filter": "given", "suggested-filter": "suggested", "action-filter": "outcome", "split-filter": "split" };
let gallery;

// What a filter finds a row under. Each of its tags counts, and numbers have nothing to list.
function filedUnder(name, row) {
  const value = field(name, row);
  if (!["given", "suggested"].includes(name) || data.task === "multiclass") return [value];
  return data.task === "multilabel" ? partsOf(value).map((tag) => tagCodes.get(tag)) : [];
}
const tagCodes = new Map(data.classes.map((tag, code) => [tag, code]));

function filterGallery() {
  const chosen = Object.entries(FILTERS).map(([id, name]) => [name, $(id).value]).filter(([, value]) => value);
  const least = $("score-filter").value === "" ? -Infinity : Number($("score-filter").value);
  const onlyOpen = $("open-filter").checked;
  gallery.show(data.lists.suspects.filter((row) =>
    chosen.every(([name, value]) => filedUnder(name, row).map(String).includes(value)) && field("score", row) >= least && (!onlyOpen || isOpen(row))));
  notify();
}

function showConfused(given, suggested) {
  for (const id of [...Object.keys(FILTERS), "score-filter"]) $(id).value = "";
  [$("class-filter").value, $("suggested-filter").value] = [given, suggested];
  filterGallery();
  $("suspects").scrollIntoView();
}

function drawSuspects() {
  const { suspects } = data.lists;
  const named = (code) => data.classes[code] ?? className(code);
  const names = { given: named, suggested: named, outcome: String, split: splitName };
  for (const [id, name] of Object.entries(FILTERS)) {
    const values = [...new Set(suspects.flatMap((row) => filedUnder(name, row)))].filter((value) => value !== undefined);
    $(id).append(option("", "All"));
    for (const value of values.sort((a, b) => a - b)) $(id).append(option(value, names[name](value)));
    $(id).parentNode.hidden = !values.length;
  }
  // A reload may bring the controls back as they were, without the list that they stood for.
  [$("score-filter").value, $("open-filter").checked] = ["", false];
  for (const id of [...Object.keys(FILTERS), "open-filter"]) $(id).onchange = filterGallery;
  $("score-filter").oninput = filterGallery;
  gallery = new PagedList($("gallery"), suspects);
  const open = () => gallery.items.filter(isOpen);
  const suggesting = () => open().filter((row) => field("suggested", row) !== field("given", row));
  bulkButton("accept-all", (size) => `Accept all ${size}`, () => suggesting().map((row) => [row, field("suggested", row)]));
  bulkButton("drop-all", (size) => `Drop all ${size}`, () => open().map((row) => [row, DROP]));
  const which = data.flagged ? "Most suspect first." : "These were not flagged, but have the highest scores.";
  watchers.push(() => {
    const left = `${count(suspects.filter(isOpen).length)} of ${count(suspects.length)} have no verdict yet.`;
    $("suspects-lead").textContent = `${which} ${left} Download the verdicts, and pass the file back as review.`;
  });
  $("suspects").hidden = !suspects.length;
}

function wilsonInterval(hits, size) {
  const centre = (hits + Z ** 2 / 2) / (size + Z ** 2);
  const reach = (Z * Math.sqrt((hits * (size - hits)) / size + Z ** 2 / 4)) / (size + Z ** 2);
  return [Math.max(centre - reach, 0), Math.min(centre + reach, 1)];
}

function drawSpotCheck() {
  const rows = data.lists.spot_check;
  new PagedList($("spots"), rows.filter((row) => !earlier.has(row)), { scored: false });
  watchers.push(() => {
    // Only the run up to the first gap is random: suspects get verdicts sooner than the rest.
    const gap = rows.findIndex(isOpen);
    const checked = rows.slice(0, gap < 0 ? undefined : gap).filter((row) => choiceOf(row) !== UNWANTED);
    const wrong = checked.filter((row) => choiceOf(row) !== field("given", row)).length;
    const [low, high] = wilsonInterval(wrong, checked.length).map(percent);
    $("spot-result").textContent = checked.length
      ? `${count(wrong)} of ${count(checked.length)} wrong so far. By these alone, the 90% interval is ${low} to ${high}.` : "";
  });
  $("spot-check").hidden = !rows.length;
}

const PAIR_CARDS = { drop: UNWANTED, scored: false, neighbours: false };
const unwanted = (rows) => [...new Set(rows)].filter(isOpen).map((row) => [row, UNWANTED]);
const unparted = (pairs) => pairs.filter((pair) => !pair.some(isDropped));

function drawLeaks() {
  const { leaks } = data.lists;
  const total = data.splits.reduce((sum, split) => sum + split[3], 0);
  new PagedList($("leak-pairs"), leaks, PAIR_CARDS);
  // A test set should stay as it is, so the largest split is offered first.
  const leaking = [...data.splits.keys()].filter((code) => data.splits[code][3]).sort((a, b) => data.splits[b][1] - data.splits[a][1]);
  for (const code of leaking) $("leak-split").append(option(code, splitName(code)));
  $("leak-split").onchange = notify;
  bulkButton("drop-leaks", (size) => `Drop its ${size} leaked`, () => {
    const split = Number($("leak-split").value);
    return unwanted(unparted(leaks).flat().filter((row) => field("split", row) === split));
  });
  $("leaks-lead").textContent = `${count(total)} samples have a near-duplicate in another split. These ${count(leaks.length)} pairs are listed with conflicting labels first, in red.`;
  $("leaks").hidden = !leaks.length;
}

function drawDuplicates() {
  const { duplicates } = data.lists;
  new PagedList($("pairs"), duplicates, PAIR_CARDS);
  // Always the later row, so that the first of any group of copies stays.
  const agreeing = duplicates.filter(([first, second]) => field("given", first) === field("given", second));
  bulkButton("drop-copies", (size) => `Drop ${size} spare copies with agreeing labels`,
    () => unwanted(unparted(agreeing).map((pair) => Math.max(...pair))));
  $("duplicates-lead").textContent = `${count(data.duplicateCount)} samples have a near-duplicate. These ${count(duplicates.length)} pairs are listed with conflicting labels first, in red.`;
  $("duplicates").hidden = !duplicates.length;
}

function drawOutliers() {
  const { outliers } = data.lists;
  new PagedList($("strays"), outliers, { drop: UNWANTED });
  bulkButton("drop-outliers", (size) => `Drop all ${size}`, () => unwanted(outliers));
  $("outliers-lead").textContent = `${count(outliers.length)} sample(s) lie far from all others.`;
  $("outliers").hidden = !outliers.length;
}

function drawEarlier() {
  new PagedList($("rulings"), data.lists.reviewed, { scored: false });
  $("reviewed").hidden = !data.lists.reviewed.length;
}
