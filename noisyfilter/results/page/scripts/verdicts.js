// Verdicts: those of earlier rounds, and this browser's edits on top of them.
//
// A choice is a target, DROP, UNWANTED, or null for none. An edit is stored as
// [choice, known, ...identify(row)], which is enough to download it from a later
// page that has no card for the sample. `known` holds the choices that a review file could have
// had for it at the time. A page with any other was made from a newer file, and that one wins.

const DROP = "drop";
const UNWANTED = "unwanted"; // Dropped with no word on its label.
const STORE = `noisyfilter ${data.identity} ${location.pathname}`;
const earlier = new Map(data.earlier);
const undoable = [];
const watchers = [];
let edits = new Map();
let atRisk = false;

const identify = (row) => ["key", "given", "reviewedAs", "fingerprint", "copies"].map((name) => field(name, row));
const choiceOf = (row) => (edits.has(row) ? edits.get(row)[0] : (earlier.get(row) ?? null));
const isDropped = (row) => [DROP, UNWANTED].includes(choiceOf(row));
const isOpen = (row) => choiceOf(row) === null;
const reviewedRows = () => [...new Set([...earlier.keys(), ...edits.keys()])].filter((row) => !isOpen(row));
const notify = () => watchers.forEach((watcher) => watcher());

function loadEdits() {
  try {
    const stored = JSON.parse(localStorage.getItem(STORE)) ?? [];
    edits = new Map(stored.filter(([row, [choice, known]]) => [choice, ...known].includes(earlier.get(row) ?? null)));
  } catch {
    $("unsaved").hidden = false;
  }
}

function saveEdits() {
  try {
    localStorage.setItem(STORE, JSON.stringify([...edits]));
    atRisk = false;
  } catch {
    atRisk = true;
  }
  $("unsaved").hidden = !atRisk;
}

function setChoices(choices) {
  for (const [row, choice] of choices) {
    const known = new Set([earlier.get(row) ?? null, ...(edits.get(row)?.[1] ?? [])]);
    edits.set(row, [choice, [...known], ...identify(row)]);
  }
  saveEdits();
  notify();
}

// Gives each [row, choice] as one step. `revisit` brings the place where it was given into view.
function rule(choices, revisit) {
  if (!choices.length) return;
  undoable.push({ before: choices.map(([row]) => [row, choiceOf(row)]), revisit });
  setChoices(choices);
}

function undo() {
  const step = undoable.pop();
  if (!step) return;
  setChoices(step.before);
  step.revisit?.();
}

function entry(row) {
  const choice = choiceOf(row);
  const [key, now, before, fingerprint, copies] = edits.get(row)?.slice(2) ?? identify(row);
  const given = choice === now ? before : now; // A correction that has been applied stays on record.
  const verdict = isDropped(row) ? "drop" : choice === given ? "keep" : "relabel";
  return {
    key,
    given: nameOf(given),
    verdict,
    label: verdict === "relabel" ? nameOf(choice) : undefined,
    reason: choice === UNWANTED ? UNWANTED : undefined,
    fingerprint: fingerprint || undefined,
    copies: copies > 1 ? copies : undefined,
  };
}

function download() {
  const verdicts = [...data.review.verdicts, ...reviewedRows().sort((a, b) => a - b).map(entry)];
  const text = JSON.stringify({ ...data.review, verdicts }, null, 1);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  make("a", { href, download: "review.json" }).click();
  for (const [choice, known] of edits.values()) if (!known.includes(choice)) known.push(choice);
  saveEdits();
  atRisk = false;
}

function startVerdicts() {
  loadEdits();
  $("download").onclick = download;
  $("undo").onclick = undo;
  watchers.push(() => {
    const reviewed = reviewedRows().length;
    $("tally").textContent = `${count(reviewed)} reviewed`;
    $("download").disabled = !reviewed && !earlier.size;
    $("undo").disabled = !undoable.length;
  });
  addEventListener("storage", (event) => event.key === STORE && (loadEdits(), notify())); // Another tab.
  addEventListener("beforeunload", (event) => atRisk && event.preventDefault());
}
