// Text to take away from the page: a trial's parameters, and the commands that would steer it.

const forShell = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;

/** Each parameter's name, and its value as Python, as JSON and as a program's argument. */
function literalsOf(number) {
  const { columns, rows, literals } = state.data.table;
  const { cells, exact = {} } = rows[number];
  return columns.flatMap(({ kind, raw }, index) => {
    if (kind !== "parameter" || cells[index] === null) return [];
    return [[raw, literals[exact[index]] ?? Array(3).fill(String(cells[index]))]];
  });
}

const asDict = (pairs, place) =>
  `{${pairs.map(([name, forms]) => `${JSON.stringify(name)}: ${forms[place]}`).join(", ")}}`;

const COPY_FORMATS = {
  Python: (pairs) => asDict(pairs, 0),
  JSON: (pairs) => asDict(pairs, 1),
  Flags: (pairs) => pairs.map(([name, forms]) => forShell(`--${name}=${forms[2]}`)).join(" "),
};

function copyButtons(number) {
  const pairs = literalsOf(number);
  if (state.data.table.omits_parameters) {
    const hint = `Not all are listed. For all: ${commandFor("best", `--trial ${number}`)}`;
    return element("p", { class: "note" }, hint);
  }
  const button = ([name, format]) =>
    control(name, (event) => copy(format(pairs), event.target), { "aria-label": `Copy as ${name}` });
  const buttons = Object.entries(COPY_FORMATS).map(button);
  return pairs.length > 0 && element("div", { class: "controls copy" }, "Copy as", buttons);
}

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

function commandFor(verb, rest) {
  return `forktune ${verb} ${state.data.source} ${rest} ${state.data.study_flag}`;
}

function steering(number) {
  const { cells, can_fork: forkable } = state.data.table.rows[number];
  const is = (...states) => states.includes(cells[1]);
  const mutable = literalsOf(number).find(([name]) => name === forkable);
  const commands = [
    is("running", "waiting", "paused", "interrupted") && commandFor("stop", number),
    is("paused", "pruned") && commandFor("resume", number),
    mutable && commandFor("fork", `${number} ${forShell(`${mutable[0]}=${mutable[1][2]}`)}`),
    commandFor(is("discarded") ? "restore" : "discard", number),
  ];
  const hint = state.data.source === "SOURCE" && "SOURCE is the study's database or study file.";
  return [
    element("h3", {}, "To steer it"),
    commands.filter(Boolean).map((text) => element("code", { class: "command" }, text)),
    hint && element("p", { class: "note" }, hint),
  ];
}
