// The data, and how a sample looks.

const data = JSON.parse($("data").textContent);
const splitName = (code) => data.splits[code]?.[0];
const places = new Map(data.rows.map((row, place) => [row, place]));
const blocks = new Map();

// One of the fields that every card has: key, given, suggested, score and so on.
const field = (name, row) => data.cards[name][places.get(row)];

function details(row) {
  const place = places.get(row);
  if (place === undefined) return undefined;
  const number = Math.floor(place / data.block);
  if (!blocks.has(number)) blocks.set(number, JSON.parse($(`block-${number}`).textContent));
  return blocks.get(number)[place % data.block];
}

function title(row) {
  const key = field("key", row);
  const name = key === String(row) ? field("name", row) : key;
  return [`#${row}`, splitName(field("split", row)), name].filter(Boolean).join(" · ");
}

function preview(row) {
  const { image, text, cells } = details(row);
  if (image) return make("img", { src: image, alt: `Sample ${row}` });
  if (!cells || cells.length === 1) return make("div", { className: "text" }, text ?? cells[0]);
  const line = (cell, place) => make("tr", {}, make("th", {}, data.columns[place]), make("td", {}, cell));
  return make("div", { className: "cells" }, make("table", {}, ...cells.map(line)));
}

function smallPreview(row) {
  const { image, text, cells } = details(row) ?? { text: `#${row}` };
  return image ? preview(row) : make("div", { className: "text" }, (text ?? cells.join(" · ")).slice(0, 200));
}
