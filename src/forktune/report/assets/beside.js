// Trials side by side, with the rows in which they differ marked.

function toggleBeside(number) {
  const others = state.beside.filter((each) => each !== number);
  state.beside = others.length < state.beside.length ? others : [...others, number];
  showSelected();
  if (state.beside.length > 1) byId("beside").scrollIntoView({ block: "nearest" });
}

function showBeside() {
  const lines = state.data.table.columns
    .filter((column, index) => column.listed && index > 0)
    .map(({ key, names, cells }) => [key, names[0], state.beside.map((number) => cells[number])])
    .filter(([, , row]) => row.some((cell) => cell !== undefined));
  byId("beside").hidden = !lines.length;
  fill(byId("beside"), [lines, state.beside], () => besideCard(lines.map(besideRow)));
}

function besideCard(lines) {
  const clear = control("Empty", () => ((state.beside = []), showSelected()));
  const heading = (number) => {
    const remove = { "aria-label": `Take trial ${number} out`, class: "remove" };
    const button = element("button", { ...remove, click: () => toggleBeside(number) }, "✕");
    return element("th", { scope: "col" }, "trial ", trialButton(number), button);
  };
  const caption =
    state.beside.length > 1
      ? "≠ marks a row in which they differ."
      : "Press Compare on another trial, or click one with Ctrl or Cmd.";
  const head = element("thead", {}, element("tr", {}, element("td"), state.beside.map(heading)));
  return [
    element("div", { class: "card-head" }, element("h2", {}, "Side by side"), clear),
    element("p", { class: "caption" }, caption),
    element("div", { class: "scroll" }, element("table", { class: "whole" }, head, element("tbody", {}, lines))),
  ];
}

function besideRow([key, name, row]) {
  const distinct = new Set(row).size;
  // With enough digits for different values to look different.
  const tellsApart = (digits) => new Set(row.map((cell) => shown(cell, digits))).size === distinct;
  const digits = [6, 9, 12].find(tellsApart) ?? 17;
  return element(
    "tr",
    { class: distinct > 1 ? "differs" : null },
    element("th", { scope: "row", title: key }, name),
    row.map((cell) => element("td", {}, shown(cell, digits))),
  );
}
