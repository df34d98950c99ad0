// The whole sample, and the class picker.

const MAX_CHOICES = 200;

function viewWhole(row) {
  $("whole-title").textContent = `${title(row)} · ${className(field("given", row))}`;
  $("whole").replaceChildren(preview(row));
  $("whole").firstChild.classList.remove("cells");
  $("viewer").showModal();
}

// A class is chosen by a click, or by Enter on the highlighted one. Typing and moving choose nothing.
function pickClass(choose) {
  let matches = [];
  let active = -1;
  const pick = (code) => {
    $("picker").close();
    choose(code);
  };
  const draw = () => {
    const choice = (code, place) =>
      make("button", { role: "option", tabIndex: -1, ariaSelected: String(place === active), onclick: () => pick(code) }, className(code));
    $("choices").replaceChildren(...matches.map(choice));
    $("choices").children[active]?.scrollIntoView({ block: "nearest" });
  };
  const search = () => {
    const typed = $("search").value.trim();
    const rank = (code) => (className(code) === typed ? 0 : className(code).toLowerCase() === typed.toLowerCase() ? 1 : 2);
    matches = [...data.classes.keys()].filter((code) => className(code).toLowerCase().includes(typed.toLowerCase()));
    matches = matches.sort((a, b) => rank(a) - rank(b)).slice(0, MAX_CHOICES);
    active = typed && matches.length && (matches.length === 1 || rank(matches[0]) < 2) ? 0 : -1;
    draw();
  };
  $("search").oninput = search;
  $("search").onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (step === undefined || event.isComposing) return;
    event.preventDefault();
    if (!step) return active >= 0 && pick(matches[active]);
    active = Math.min(Math.max(active + step, 0), matches.length - 1);
    draw();
  };
  $("search").value = "";
  search();
  $("picker").showModal();
}
