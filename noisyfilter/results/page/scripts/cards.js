// A sample, with the buttons that rule on it.

function scoreText(score) {
  if (!data.calibrated) return `score ${score.toFixed(2)}`;
  return score > 0.995 ? ">99% wrong" : `${Math.round(100 * score)}% wrong`;
}

function currentLabel(row, given) {
  if (isDropped(row)) return "dropped";
  return className(choiceOf(row) ?? given);
}

// `list` is the PagedList that shows the card. `drop` is what its Drop button means there.
function makeCard(row, list, { drop: dropChoice = DROP, scored = true, neighbours = true }) {
  const [given, suggested] = [field("given", row), field("suggested", row)];
  const suggests = suggested !== given;
  const layout = details(row).image ? "" : " textual";
  const choose = (choice) => rule([[row, choice]], list.bookmark(card));
  const current = () => (isTarget(choiceOf(row)) ? choiceOf(row) : given);
  const button = (text, choice) => {
    const element = make("button", {}, text);
    element.onclick = () => {
      choose(element.ariaPressed === "true" ? null : choice);
      card.focus({ preventScroll: true });
    };
    return element;
  };
  const [keep, accept, drop] = [button("Keep", given), button("Accept", suggested), button("Drop", dropChoice)];
  const pick = (then) => KIND.pick((target) => (choose(target), then()), current());
  const other = make("button", { className: "other" });
  other.onclick = () => (other.ariaPressed === "true" ? choose(null) : pick(() => card.focus()));
  keep.disabled = given < 0;
  accept.disabled = !suggests;

  const shown = preview(row);
  shown.classList.add("open");
  shown.onclick = () => getSelection().isCollapsed && viewWhole(row);
  const facts = make("div", { className: "facts" },
    make("small", {}, "Given"), make("span", { className: "given" }, className(given)),
    make("small", {}, scored ? "Suggested" : "Likeliest other"),
    make("span", { className: scored ? "suggested" : "" }, suggests ? className(suggested) : "none"),
    make("span", { className: "badge", hidden: !scored }, scoreText(field("score", row))));
  const chips = make("div", { className: "chips", hidden: data.task !== "multilabel" });
  const drawChips = () => {
    const chip = (tag) => make("button", {
      title: "Toggle this tag",
      ariaPressed: String(partsOf(current()).includes(tag)),
      onclick: () => (choose(toggled(current(), tag)), card.focus({ preventScroll: true })),
    }, tag);
    chips.replaceChildren(...[...new Set([given, suggested, current()].flatMap(partsOf))].map(chip));
  };
  const near = neighbours ? details(row).neighbours : [];
  const captions = near.map(() => make("figcaption", {}));
  const figures = near.map(([other], place) => make("figure", { title: `#${other}` }, smallPreview(other), captions[place]));
  const card = make("article", { className: "card", tabIndex: 0 },
    make("div", { className: `top${layout}` }, shown, facts),
    chips,
    make("span", { className: "caption" }, scored ? `${title(row)} · ${field("outcome", row)}` : title(row)),
    make("div", { hidden: !near.length }, make("span", { className: "caption" }, "Nearest neighbours and their labels"),
      make("div", { className: `neighbours${layout}` }, ...figures)),
    make("div", { className: "actions" }, keep, accept, other, drop));
  card.dataset.row = row;

  card.refresh = () => {
    const choice = choiceOf(row);
    const isOther = isTarget(choice) && choice !== given && choice !== suggested;
    keep.ariaPressed = String(choice === given);
    accept.ariaPressed = String(suggests && choice === suggested);
    drop.ariaPressed = String(isDropped(row));
    other.ariaPressed = String(isOther);
    other.textContent = other.title = isOther ? className(choice) : "Other";
    if (!chips.hidden) drawChips();
    card.classList.toggle("reviewed", choice !== null);
    near.forEach((neighbour, place) => (captions[place].textContent = captions[place].title = currentLabel(...neighbour)));
  };
  const next = () => list.step(card, 1);
  card.keys = {
    k: () => keep.disabled || (choose(given), next()),
    a: () => accept.disabled || (choose(suggested), next()),
    d: () => (choose(dropChoice), next()),
    o: () => pick(next),
    v: () => viewWhole(row),
    arrowright: next,
    arrowleft: () => list.step(card, -1),
  };
  card.refresh();
  return card;
}

function onKey(event) {
  const typing = event.target.matches("input:not([type=checkbox]), select");
  if (event.ctrlKey || event.metaKey || event.altKey || typing || document.querySelector("dialog[open]")) return;
  const action = { u: undo, ...event.target.closest(".card")?.keys }[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
}
