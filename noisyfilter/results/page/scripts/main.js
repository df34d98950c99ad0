// Drawing the page.

for (const id of ["headline", "outcome", "setup"]) $(id).textContent = data[id];
$("notes").append(...data.notes.map((note) => make("p", { className: "note" }, note)));
startVerdicts();
[drawSuspects, drawSpotCheck, drawLeaks, drawDuplicates, drawOutliers, drawEarlier].forEach((draw) => draw());
const drawTargets = { multiclass: drawClasses, multilabel: drawTags, regression: drawPlots }[data.task];
[drawRate, drawSplits, drawTargets, drawMap, drawHistory].forEach((draw) => draw());
notify();
document.addEventListener("keydown", onKey);
for (const section of document.querySelectorAll("section:not([hidden])")) {
  $("contents").append(make("a", { href: `#${section.id}` }, section.querySelector("h2").textContent));
}
