// Steering: buttons on a dashboard, and elsewhere the commands that do the same.

const OUTCOME_MILLISECONDS = 8000;
const WHY_NOT = {
  stop: "This trial has ended.",
  resume: "Only a paused, pruned or failed trial can be resumed.",
  fork: "This trial has no checkpoint that a fork could start from.",
};

/** What can be done to a trial as it now is. */
function verbsFor(number) {
  const is = (...states) => states.includes(cellOf("state", number));
  return [
    is("running", "waiting", "paused", "interrupted") && "stop",
    is("paused", "pruned", "failed") && "resume",
    state.data.table.rows[number].fork_steps && "fork",
    is("discarded") ? "restore" : "discard",
  ].filter(Boolean);
}

/** Each parameter that a fork may change, with its value now as the command would take it. */
function forkFields(number) {
  const { rows, forms, columns } = state.data.table;
  return forms[rows[number].form].map((field) => {
    const column = columns.find(({ group, raw }) => group === "params" && raw === field.name);
    const [cell, exact] = [column.cells[number], column.exact[number]];
    // A choice of text is taken as it is, and any other as Python spells it.
    const spellings = [exact?.[0], exact?.[2], String(cell)].filter((each) => each !== undefined);
    const value = spellings.find((each) => field.choices?.includes(each)) ?? spellings[0];
    return { ...field, label: column.names[0], value };
  });
}

function steeringCommands(number) {
  const { source, study_flag: study, steerable } = state.data;
  if (steerable || !source) return [];
  const line = (verb) => {
    const changes = verb === "fork" ? forkFields(number).slice(0, 1) : [];
    const words = changes.map(({ name, value }) => forShell(`${name}=${value}`));
    const text = ["forktune", verb, source, number, ...words, study].join(" ");
    const button = copyButton("Copy", `Copy the command to ${verb} it`, () => text);
    return element("div", { class: "line" }, element("code", { class: "command" }, text), button);
  };
  const hint = "Put the database's URL, or the study file, in the place of SOURCE.";
  return [
    element("h3", {}, "To steer it"),
    verbsFor(number).map(line),
    source === "SOURCE" && element("p", { class: "note" }, hint),
  ];
}

/** Each keeps its place, so that an update puts no other button under the mouse. */
function steeringButtons(trial) {
  const verbs = verbsFor(trial);
  const button = (verb, text, click = () => steerNow({ verb, trial })) =>
    control(text, click, verbs.includes(verb) ? {} : { disabled: "", title: WHY_NOT[verb] });
  const buttons = [
    button("stop", "Stop"),
    button("resume", "Resume"),
    button("fork", "Fork…", () => askToFork(trial)),
    verbs.includes("restore")
      ? button("restore", "Restore")
      : button("discard", "Discard…", () => askToDiscard(trial)),
  ];
  const group = { class: "controls steer", role: "group", "aria-label": `Steer trial ${trial}` };
  return state.data.steerable && element("div", group, buttons);
}

function askToStop() {
  const text = "Each running trial saves at its next report, and waits. A new run goes on from there.";
  ask("Stop the study?", [element("p", {}, text)], "Stop the study", () => ({ verb: "stop" }));
}

function askToDiscard(trial) {
  const reason = element("input", { class: "control", placeholder: "For the record" });
  const text = "It stops, with all that were forked from it, and counts for nothing until restored.";
  ask(`Discard trial ${trial}`, [element("p", {}, text), field("Reason", reason)], "Discard", () => ({
    verb: "discard",
    trial,
    reason: reason.value.trim() || null,
  }));
}

function askToFork(trial) {
  const menu = (options, chosen) => {
    const select = element("select", { class: "control" });
    fillOptions(select, options.map((option) => [option, option]), chosen);
    return select;
  };
  const steps = state.data.table.rows[trial].fork_steps;
  const step = menu(steps, steps[0]);
  const fields = forkFields(trial).map((each) => {
    const typed = { class: "control", value: each.value, spellcheck: "false", autocomplete: "off" };
    const input = each.choices ? menu(each.choices, each.value) : element("input", typed);
    return { ...each, input, before: input.value };
  });
  const changes = () =>
    fields
      .filter(({ input, before }) => input.value !== before)
      .map(({ name, input, choices }) => [name, choices ? input.value : input.value.trim()]);
  const content = [
    element("p", {}, "A child trains on from its weights, with the values that you give here."),
    fields.map(({ label, input, range }) => field(label, input, range)),
    field(`From ${state.data.unit}`, step),
  ];
  ask(`Fork trial ${trial}`, content, "Fork", () => ({
    verb: "fork",
    trial,
    step: Number(step.value),
    changes: Object.fromEntries(changes()),
  }));
}

const field = (name, input, hint) =>
  element("label", {}, element("span", {}, name, hint && element("small", {}, hint)), input);

/** A form of its own, which updates leave alone. If it is refused, it stays open and says why. */
function ask(title, content, verb, actionOf) {
  const dialog = byId("ask");
  // That of the study which the form was opened for.
  const { uid } = state.data;
  const fault = element("p", { class: "fault", role: "alert" });
  const confirm = element("button", { class: "control primary" }, verb);
  const cancel = control("Cancel", () => dialog.close(), { type: "button" });
  const submit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    fault.textContent = (await steer({ ...actionOf(), uid })) ?? "";
    confirm.disabled = false;
    if (!fault.textContent) dialog.close();
  };
  const buttons = element("div", { class: "controls" }, cancel, confirm);
  dialog.replaceChildren(element("form", { submit }, element("h2", {}, title), content, fault, buttons));
  dialog.setAttribute("aria-label", title);
  dialog.showModal();
}

async function steerNow(action) {
  const fault = await steer({ ...action, uid: state.data.uid });
  if (fault) tell(fault, "fault");
}

/** Carry out an action, and show what came of it. If it was refused, return why. */
async function steer(action) {
  let outcome;
  try {
    const response = await fetch(`steer?${queryFor([])}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...action, study: state.data.shown[0] }),
    });
    if (!response.ok) return await response.text();
    outcome = await response.json();
  } catch {
    return "The dashboard did not answer, so this may not have been done.";
  }
  const needsRun = ["resume", "fork"].includes(action.verb) && !state.data.live_runs;
  tell(outcome.message + (needsRun ? " No run is live, so start one." : ""));
  // The panel must stay on this trial, even if it was shown only as the best.
  updateNow(outcome.trial ?? action.trial);
}

let outcomeTimer;

function tell(text, kind = "") {
  const outcome = byId("outcome");
  Object.assign(outcome, { textContent: text, className: kind });
  clearTimeout(outcomeTimer);
  outcomeTimer = setTimeout(() => (outcome.textContent = ""), OUTCOME_MILLISECONDS);
}
