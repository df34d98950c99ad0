// The kinds of target. A class is known by its number, and tags and numbers by their names in JSON.

const isTarget = (choice) => choice !== null && ![DROP, UNWANTED].includes(choice);
// As a review file writes it.
const nameOf = (target) => (typeof target === "string" ? JSON.parse(target) : (data.classes[target] ?? ""));
const partsOf = (target) => (target < 0 ? [] : [nameOf(target)].flat());
const shortened = (number) => String(Number(Number(number).toPrecision(7)));

const KIND = {
  multiclass: { text: nameOf, pick: (...all) => pickClass(...all) },
  multilabel: { text: (target) => partsOf(target).join(", ") || "no tags", pick: (...all) => pickTags(...all) },
  regression: { text: (target) => partsOf(target).map(shortened).join("; "), pick: (...all) => pickNumbers(...all) },
}[data.task];
const className = (target) => (target < 0 ? "no label" : KIND.text(target));

// The tags in the order of the classes, so that equal sets are equal choices.
const tagSet = (tags) => JSON.stringify(data.classes.filter((tag) => tags.includes(tag)));

function toggled(target, tag) {
  const tags = partsOf(target);
  return tagSet(tags.includes(tag) ? tags.filter((other) => other !== tag) : [...tags, tag]);
}
