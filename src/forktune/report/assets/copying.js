// Text to take away from the page: the values that trained a trial, and commands.

const forShell = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;

/** Each parameter's name, and its value as Python, as JSON and as a program's argument. */
function literalsOf(number) {
  return state.data.table.columns
    .filter(({ group, cells }) => group === "params" && number in cells)
    .map(({ raw, cells, exact }) => [raw, exact[number] ?? Array(3).fill(String(cells[number]))]);
}

/** Each stage of a forked trial's training: its first step, and its values. */
function stagesOf(number) {
  return state.data.table.rows[number].schedule?.map(([step, trial, unasked]) => [
    step,
    literalsOf(trial).filter(([name]) => !unasked.includes(name)),
  ]);
}

const asDict = (pairs, place) =>
  `{${pairs.map(([name, forms]) => `${JSON.stringify(name)}: ${forms[place]}`).join(", ")}}`;
const asFlags = (pairs) => pairs.map(([name, forms]) => forShell(`--${name}=${forms[2]}`)).join(" ");
const asList = (items) => `[\n${items.map((item) => `    ${item}`).join(",\n")}\n]`;

// For each: how it writes one set of values, and a schedule. Those are as in `study.schedule()`
// and in the schedule.json of `study.save`.
const COPY_FORMATS = {
  Python: [
    (pairs) => asDict(pairs, 0),
    (stages) => asList(stages.map(([step, pairs]) => `(${step}, ${asDict(pairs, 0)})`)),
  ],
  JSON: [
    (pairs) => asDict(pairs, 1),
    (stages) =>
      asList(stages.map(([step, pairs]) => `{"from_step": ${step}, "params": ${asDict(pairs, 1)}}`)),
  ],
  Flags: [
    asFlags,
    (stages) =>
      stages.map(([step, pairs]) => `# from ${state.data.unit} ${step}\n${asFlags(pairs)}`).join("\n"),
  ],
};

function copyButtons(number) {
  const [pairs, stages] = [literalsOf(number), stagesOf(number)];
  const buttons = Object.entries(COPY_FORMATS).map(([name, [ofValues, ofSchedule]]) =>
    copyButton(name, `Copy as ${name}`, () => (stages ? ofSchedule(stages) : ofValues(pairs))),
  );
  return pairs.length > 0 && element("div", { class: "controls copy" }, "Copy as", buttons);
}

const copyButton = (text, label, make) =>
  control(text, (event) => copy(make(), event.target), { "aria-label": label });

/** A page that is served over plain HTTP has no clipboard, so there the text is shown. */
async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
    button.setAttribute("aria-pressed", true);
    setTimeout(() => button.removeAttribute("aria-pressed"), 1500);
  } catch {
    showWide(text);
  }
}
