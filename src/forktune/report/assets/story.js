// The panel that explains the selected trial, or until one is, the first of the table.

function showStory() {
  const { rows, order } = state.data.table;
  const panel = byId("story");
  const number = state.selected ?? order[0] ?? 0;
  panel.hidden = !rows.length;
  panel.classList.toggle("selected", state.selected !== null);
  if (rows.length) {
    fill(panel, [rows[number].story, rows[number].cells, state.selected], () => storyOf(number));
  }
}

function storyOf(number) {
  const row = state.data.table.rows[number];
  const picked = state.selected !== null;
  const clear = element("button", { class: "control", click: () => select(null) }, "Clear");
  const line = [...ancestry(number).keys()].reverse();
  const chain = line.flatMap((each, place) => [place ? " → " : "", trialButton(each)]);
  return [
    element("div", { class: "card-head" }, element("h2", {}, `Trial ${number}`), picked && clear),
    element(
      "div",
      { class: "lines" },
      row.story.split("\n").map((text) => element("p", {}, text)),
    ),
    row.traceback && [element("h3", {}, "The failure in full"), element("pre", {}, row.traceback)],
    row.fork && [element("h3", {}, "Lineage"), element("div", {}, chain)],
    pairs("Parameters", "parameter", row),
    pairs("Attributes", "attribute", row),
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
