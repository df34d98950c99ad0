// The whole sample, and the pickers of another target.

const MAX_CHOICES = 200;

function viewWhole(row) {
  $("whole-title").textContent = `${title(row)} · ${className(field("given", row))}`;
  $("whole").replaceChildren(preview(row));
  $("whole").firstChild.classList.remove("cells");
  $("viewer").showModal();
}

// A class is chosen by a click, or by Enter on the highlighted one. Typing and moving choose nothing.
// With `isChosen`, the dialog stays open, and shows which classes are.
function pickClass(choose, current, isChosen) {
  let matches = [];
  let active = -1;
  const pick = (code) => {
    if (!isChosen) $("picker").close();
    choose(code);
    if (isChosen) (draw(), $("search").focus());
  };
  const draw = () => {
    const choice = (code, place) =>
      make("button", { role: "option", tabIndex: -1, ariaSelected: String(place === active), onclick: () => pick(code) },
        isChosen?.(code) ? `✓ ${data.classes[code]}` : data.classes[code]);
    $("choices").replaceChildren(...matches.map(choice));
    $("choices").children[active]?.scrollIntoView({ block: "nearest" });
  };
  const search = () => {
    const typed = $("search").value.trim();
    const rank = (code) => (data.classes[code] === typed ? 0 : data.classes[code].toLowerCase() === typed.toLowerCase() ? 1 : 2);
    matches = [...data.classes.keys()].filter((code) => data.classes[code].toLowerCase().includes(typed.toLowerCase()));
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
  $("done").hidden = !isChosen;
  $("search").value = "";
  search();
  $("picker").showModal();
}

function pickTags(choose, current) {
  let target = tagSet(partsOf(current));
  pickClass((code) => (target = toggled(target, data.classes[code])), current, (code) => partsOf(target).includes(data.classes[code]));
  $("done").onclick = () => ($("picker").close(), choose(target));
}

function pickNumbers(choose, current) {
  const numbers = current < 0 ? Array(data.width).fill("") : partsOf(current);
  const inputs = numbers.map((value, place) =>
    make("input", { type: "number", step: "any", required: true, value, ariaLabel: `Target ${place + 1}` }));
  $("numbers").replaceChildren(...inputs);
  $("number-form").onsubmit = (event) => {
    event.preventDefault();
    $("typist").close();
    const typed = inputs.map((input, place) => (input.value === numbers[place] ? input.value : String(input.valueAsNumber)));
    choose(JSON.stringify(typed.length === 1 ? typed[0] : typed));
  };
  $("no-number").onclick = () => $("typist").close();
  $("typist").showModal();
  inputs[0].select();
}
