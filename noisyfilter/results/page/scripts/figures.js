// The noise rate, tables and the map.

function drawRate() {
  if (!data.rate) return;
  const [rate, low, high] = data.rate;
  const end = Math.min(1, Math.ceil(10 * high + 0.5) / 10);
  const span = (from, to) => make("i", { style: `left: ${(100 * from) / end}%; width: ${(100 * (to - from)) / end}%` });
  $("rate").append(
    make("span", { className: "caption" }, `The rate and its interval of ${percent(low)} to ${percent(high)}, on a scale from 0 to ${percent(end)}`),
    make("div", { className: "scale" }, span(low, high), span(rate, rate)));
}

function drawConfused() {
  const line = ([given, suggested, size]) => [className(given), className(suggested),
    make("button", { title: "Show these suspects", onclick: () => showConfused(given, suggested) }, count(size))];
  $("matrix").append(table(["Given", "Suggested", "Suspects"], data.confused.map(line)));
  $("matrix").classList.add("confused");
  $("noise-lead").textContent = "The most confused pairs of classes. Press a number to see its suspects.";
  $("noise").hidden = !data.confused.length;
}

function drawSplits() {
  const line = ([name, size, wrong, leaked]) => [name, count(size), count(wrong), percent(wrong / size), count(leaked)];
  $("split-table").append(table(["Split", "Samples", "Suspects", "Share", "Leaked"], data.splits.slice(0, 100).map(line)));
  $("splits").hidden = !data.splits.length;
}

function drawMatrix() {
  const [classes, shares] = [[...data.classes.keys()], data.matrix];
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
  $("noise-lead").textContent = `Of the samples that seem to belong to the row's class, the percentage given the column's label.`;
  $("noise").hidden = !errors.some((share) => share > 0);
}

function drawMap() {
  const palette = ["#3b78c4", "#ee8a1d", "#3a9e57", "#d6453d", "#9066c2", "#8c5a4a", "#e377c2", "#7f858c", "#b5b82a", "#1db4c9"];
  const colour = (code) => palette[code] ?? `hsl(${(code * 137.5) % 360} 55% 55%)`;
  for (const [x, y, code, flagged, row] of [...data.map].sort((a, b) => a[3] - b[3])) {
    const attributes = { cx: 600 * x, cy: 480 * y, r: flagged ? 4.2 : 3.2, fill: colour(code), class: flagged ? "flagged" : "" };
    $("points").append(svg("circle", attributes, svg("title", {}, data.perClass ? `#${row} ${className(code)}` : `#${row}`)));
  }
  if (data.perClass && data.classes.length <= 30) {
    const entry = (name, code) => make("span", {}, make("i", { style: `background: ${colour(code)}` }), name);
    $("legend").append(...data.classes.map(entry));
  }
  $("map-colours").hidden = !data.perClass;
  $("map").hidden = !data.map.length;
}

function drawClasses() {
  (data.matrix ? drawMatrix : drawConfused)();
  $("classes").hidden = false;
  const worst = Math.max(0.01, ...data.perClass.map(([, size, flagged]) => flagged / (size || 1)));
  const classRows = data.perClass.map(([code, size, flagged, relabeled, masked]) => {
    const share = flagged / (size || 1);
    const bar = make("span", {}, make("i", { className: "bar", style: `width: ${(120 * share) / worst}px` }), percent(share));
    return [className(code), count(size), count(flagged), bar, count(relabeled), count(masked)];
  });
  $("class-table").append(table(["Label", "Samples", "Suspects", "Share", "Relabeled", "Masked"], classRows));
  const all = data.perClass.length === data.classes.length;
  $("classes-lead").textContent = all ? "Most flagged first." : `The ${data.perClass.length} most flagged of ${count(data.classes.length)}.`;
}

function drawTags() {
  const line = ([code, ...counts]) => [data.classes[code], ...counts.map(count)];
  $("class-table").append(table(["Tag", "Samples", "Missing", "Extra"], data.perTag.map(line)));
  $("classes").querySelector("h2").textContent = "Tags";
  $("classes-lead").textContent = `How many samples are expected to lack a tag, or to have it wrongly. The ${count(data.perTag.length)} worst of ${count(data.classes.length)} tags.`;
  $("classes").hidden = false;
}

function drawHistory() {
  const passes = data.history.map((pass) => [String(pass.epoch), ...[pass.flagged, pass.relabeled, pass.masked].map(count),
    percent(pass.noise_rate), pass.seconds.toFixed(1)]);
  $("history-table").append(table(["Epoch", "Flagged", "Relabeled", "Masked", "Noise rate", "Seconds"], passes));
  $("history").hidden = !passes.length;
}
