// Cards, a page at a time, so that the document stays small however many there are.

const PAGE_SIZE = 24;

// An item is a row, or a pair of rows. `cardOptions` are those of makeCard.
class PagedList {
  constructor(element, items, cardOptions = {}) {
    Object.assign(this, { element, cardOptions });
    const turn = (page) => {
      this.show(this.items, page);
      element.closest("section").scrollIntoView();
    };
    this.back = make("button", { className: "back", onclick: () => turn(this.page - 1) }, "Previous");
    this.forward = make("button", { className: "forward", onclick: () => turn(this.page + 1) }, "Next");
    this.number = make("input", { type: "number", min: 1, ariaLabel: "Page" });
    this.number.onchange = () => turn(Math.round(this.number.value) - 1);
    this.total = make("span", {});
    element.after(make("div", { className: "pager" }, this.back, this.number, this.total, this.forward));
    watchers.push(() => this.cards.forEach((card) => card.refresh()));
    this.show(items);
  }

  get cards() {
    return [...this.element.querySelectorAll(".card")];
  }

  show(items, page = 0) {
    this.items = items;
    this.pages = Math.max(1, Math.ceil(items.length / PAGE_SIZE));
    this.page = Math.min(Math.max(page, 0), this.pages - 1);
    const shown = items.slice(this.page * PAGE_SIZE, (this.page + 1) * PAGE_SIZE);
    this.element.replaceChildren(...shown.map((item) => this.draw(item)));
    this.number.value = this.page + 1;
    this.total.textContent = `of ${count(this.pages)}`;
    this.back.disabled = this.page === 0;
    this.forward.disabled = this.page === this.pages - 1;
    this.number.parentNode.hidden = this.pages === 1;
  }

  draw(item) {
    if (!Array.isArray(item)) return makeCard(item, this, this.cardOptions);
    const [first, second] = item.map((row) => field("given", row));
    return make("div", { className: first === second ? "pair" : "pair conflict" }, ...item.map((row) => this.draw(row)));
  }

  step(card, direction) {
    const neighbour = this.cards[this.cards.indexOf(card) + direction];
    const page = this.page + direction;
    if (neighbour || page < 0 || page >= this.pages) return (neighbour ?? card).focus();
    this.show(this.items, page);
    this.cards.at(direction > 0 ? 0 : -1).focus();
  }

  // A function that returns to this card, if the list still has it.
  bookmark(card) {
    const row = Number(card.dataset.row);
    const cardOf = () => this.cards.find((other) => Number(other.dataset.row) === row);
    return () => {
      const place = this.items.findIndex((item) => [item].flat().includes(row));
      if (!cardOf() && place >= 0) this.show(this.items, Math.floor(place / PAGE_SIZE));
      cardOf()?.focus();
    };
  }
}

// `choices()` gives [row, choice] for rows without a verdict: bulk never overrides a person.
function bulkButton(id, label, choices) {
  const refresh = () => {
    const size = choices().length;
    Object.assign($(id), { textContent: label(count(size)), disabled: !size });
  };
  $(id).onclick = () => rule(choices());
  watchers.push(refresh);
}
