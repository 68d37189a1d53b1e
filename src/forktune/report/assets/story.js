// The panel that explains the selected trial, or until one is, the first of the table.

function showStory() {
  const { rows, order } = state.data.table;
  const panel = byId("story");
  const number = state.selected ?? order[0] ?? 0;
  panel.hidden = !rows.length;
  panel.classList.toggle("selected", state.selected !== null);
  if (rows.length) {
    fill(panel, [rows[number], state.selected, state.beside], () => storyOf(number));
  }
}

function storyOf(number) {
  const row = state.data.table.rows[number];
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
    element(
      "div",
      { class: "lines" },
      row.story.split("\n").map((text) => element("p", {}, text)),
    ),
    notesOn(row).map((text) => element("p", { class: "note" }, text)),
    row.traceback && [
      element("h3", {}, "The failure in full"),
      element("pre", { class: "scroll", tabindex: 0 }, row.traceback),
      control("Open wide", () => showWide(row.traceback)),
    ],
    row.fork && [element("h3", {}, "Lineage"), element("div", {}, chain)],
    pairs("Parameters", "parameter", row),
    copyButtons(number),
    pairs("Constraints, met at or below 0", "constraint", row),
    pairs("Last metrics", "metric", row),
    pairs("Attributes", "attribute", row),
    steering(number),
    !picked && element("p", { class: "hint" }, "Pick a trial in any view to see its story here."),
  ];
}

function pairs(title, kind, row) {
  const listed = state.data.table.columns.flatMap((column, index) => {
    const cell = row.cells[index];
    if (column.kind !== kind || cell === null) return [];
    return [element("tr", {}, element("th", {}, column.name), element("td", {}, shown(cell, 17)))];
  });
  return (
    listed.length > 0 && [
      element("h3", {}, title),
      element("table", {}, element("tbody", {}, listed)),
    ]
  );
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
