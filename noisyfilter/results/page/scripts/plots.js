// Given against predicted numbers.

const PLOT_SIDE = 400;

function drawPlot(points, target) {
  // The axes span the predictions and the kept values. Wilder ones sit on the edge.
  const usual = points.flatMap(([given, predicted, suspect]) => (suspect ? [predicted] : [given, predicted]));
  const [least, most] = [Math.min(...usual), Math.max(...usual)];
  const margin = 0.05 * (most - least || 1);
  const place = (value) => PLOT_SIDE * Math.min(Math.max((value - least + margin) / (most - least + 2 * margin), 0), 1);
  const label = (text, x, y, more = {}) => svg("text", { x, y, "text-anchor": "middle", ...more }, text);
  const ticks = [least, (least + most) / 2, most].flatMap((value) => {
    const text = String(Number(value.toPrecision(4)));
    return [label(text, place(value), PLOT_SIDE + 18), label(text, -6, PLOT_SIDE - place(value) + 4, { "text-anchor": "end" })];
  });
  const dot = ([given, predicted, suspect, row]) =>
    svg("circle", { cx: place(predicted), cy: PLOT_SIDE - place(given), r: suspect ? 3.2 : 2.2, class: suspect ? "suspect" : "kept" },
      svg("title", {}, `#${row}: given ${shortened(given)}, predicted ${shortened(predicted)}`));
  const which = data.width > 1 ? `, target ${target + 1}` : "";
  return svg("svg", { viewBox: `-70 -10 ${PLOT_SIDE + 90} ${PLOT_SIDE + 55}`, role: "img", "aria-label": `Given against predicted values${which}` },
    svg("path", { d: `M0 0V${PLOT_SIDE}H${PLOT_SIDE}M0 ${PLOT_SIDE}L${PLOT_SIDE} 0` }),
    ...ticks, ...points.map(dot),
    label(`Predicted${which}`, PLOT_SIDE / 2, PLOT_SIDE + 38),
    label("Given", -PLOT_SIDE / 2, -56, { transform: "rotate(-90)" }));
}

function drawPlots() {
  $("plots").append(...data.plots.flatMap((points, target) => (points.length ? [drawPlot(points, target)] : [])));
  $("values").hidden = !$("plots").children.length;
}
