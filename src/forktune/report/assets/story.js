// The panel that explains the selected trial, or until one is, the first of the table.

let unpicked;

function showStory() {
  const { rows, order, columns } = state.data.table;
  const panel = byId("story");
  // A new best must not take the panel from under a hand that is about to stop a trial.
  const isInUse = panel.matches(":hover, :focus-within") && rows[unpicked];
  if (!isInUse) unpicked = order[0] ?? 0;
  const number = state.selected ?? unpicked;
  panel.hidden = !rows.length;
  panel.classList.toggle("selected", state.selected !== null);
  if (rows.length) {
    const cells = columns.map((column) => column.cells[number]);
    const study = [state.data.study_flag, state.data.table.forms];
    fill(panel, [number, rows[number], cells, state.selected, state.beside, study], () => storyOf(number));
  }
}

function storyOf(number) {
  const row = state.data.table.rows[number];
  const failure = cellOf("state", number) === "failed" && cellOf("reason", number);
  const picked = state.selected !== null;
  const isBeside = { "aria-pressed": state.beside.includes(number) };
  const buttons = [
    control("Compare", () => toggleBeside(number), isBeside),
    picked && control("Clear", () => select(null)),
  ];
  const line = [...ancestry(number).keys()].reverse();
  const chain = line.flatMap((each, place) => [place ? " → " : "", trialButton(each)]);
  return [
    element("div", { class: "card-head" }, element("h2", {}, `Trial ${number}`), element("div", { class: "controls" }, buttons)),
    steeringButtons(number),
    element(
      "div",
      { class: "lines" },
      row.story.split("\n").map((text) => element("p", {}, text)),
    ),
    notesOn(row).map((text) => element("p", { class: "note" }, text)),
    failure && failure.includes("\n") && [
      element("h3", {}, "The failure in full"),
      element("pre", { class: "scroll", tabindex: 0 }, failure),
      control("Open wide", () => showWide(failure)),
    ],
    row.fork && [element("h3", {}, "Lineage"), element("div", {}, chain)],
    row.schedule
      ? [scheduleOf(number), copyButtons(number), pairs("Its own, last values", "params", number)]
      : [pairs("Parameters", "params", number), copyButtons(number)],
    pairs("Constraints, met at or below 0", "constraints", number),
    pairs("Metrics", "metrics", number),
    pairs("Attributes", "attrs", number),
    steeringCommands(number),
    !picked && element("p", { class: "hint" }, "Pick a trial in any view to see its story here."),
  ];
}

/** A row for each stage of its training, with the values that changed there. */
function scheduleOf(number) {
  const { rows, columns } = state.data.table;
  const params = columns.filter(({ group }) => group === "params");
  const valuesIn = ([, trial, unasked]) =>
    params
      .filter(({ raw, cells }) => trial in cells && !unasked.includes(raw))
      .map(({ names, cells }) => [`${names[0]} = ${shown(cells[trial], 4)}`, `${names} ${cells[trial]}`]);
  const stages = rows[number].schedule.map((stage, place, all) => {
    const before = new Set(place ? valuesIn(all[place - 1]).map(([, exact]) => exact) : []);
    const changes = valuesIn(stage).filter(([, exact]) => !before.has(exact));
    const lines = changes.map(([text]) => element("div", {}, text));
    const from = element("th", {}, `from ${state.data.unit} ${stage[0]}`);
    return element("tr", {}, from, element("td", {}, lines.length ? lines : "no change"));
  });
  const listed = element("table", { class: "stages" }, element("tbody", {}, stages));
  return [element("h3", {}, "The schedule that trained it"), listed];
}

function pairs(title, wanted, number) {
  const listed = state.data.table.columns
    .filter(({ group, cells }) => group === wanted && number in cells)
    .map(({ names, cells }) => [element("th", {}, names[0]), element("td", {}, shown(cells[number], 17))])
    .map((pair) => element("tr", {}, pair));
  return listed.length > 0 && [element("h3", {}, title), element("table", {}, element("tbody", {}, listed))];
}

function notesOn(row) {
  const scored =
    "The scored value is the one that Auto ranks by. It blends the report with the trial's best " +
    "so far and its latest gain, so that one noisy report does not decide.";
  return [row.note, row.story.includes("(scored ") && scored].filter(Boolean);
}

function showWide(text) {
  byId("wide").querySelector("pre").textContent = text;
  byId("wide").showModal();
}
