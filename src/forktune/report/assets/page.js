// Starting the page, and showing its data.

const table = new Table();

async function unpack(stream) {
  return new Response(stream.pipeThrough(new DecompressionStream("gzip"))).json();
}

function embeddedData() {
  const text = atob(byId("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return unpack(new Blob([bytes]).stream());
}

function show(data) {
  const isAnother = state.data && state.data.uid !== data.uid;
  state.data = data;
  if (isAnother) Object.assign(state, { selected: null, beside: [] }), (isAddressRead = false);
  document.title = `${data.name} · forktune`;
  document.querySelector("h1").textContent = data.name;
  byId("setup").textContent = data.setup;
  const isEmpty = data.uid && !data.table.rows.length && !data.views.length;
  byId("empty").textContent = data.awaited ?? "No trial has started yet.";
  byId("empty").hidden = !(isEmpty || data.awaited);
  byId("stop").hidden = !(data.steerable && data.live_runs);
  // The only markup that comes as data. markup.py has escaped the users' text in it.
  fill(byId("summary"), data.summary, () => [
    document.createRange().createContextualFragment(data.summary),
  ]);
  for (const time of byId("summary").querySelectorAll("time")) {
    const style = { dateStyle: "medium", timeStyle: "short" };
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, style);
  }
  showStudies();
  showViews();
  showQuickFilters();
  table.show();
  showSelected();
}

function select(number) {
  state.selected = number;
  table.reveal(number ?? table.cursor);
  showSelected();
  for (const plot of Plot.all) plot.redraw();
}

/** With Ctrl or Cmd, a click sets a trial beside the selected one. */
function pick(number, { ctrlKey, metaKey }) {
  if (!ctrlKey && !metaKey) return select(number);
  if (!state.beside.length && ![null, number].includes(state.selected)) toggleBeside(state.selected);
  toggleBeside(number);
}

function showSelected() {
  showStory();
  showBeside();
  writeAddress();
  for (const button of document.querySelectorAll("button.trial")) {
    button.classList.toggle("selected", Number(button.dataset.trial) === state.selected);
  }
}

function setDark(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", dark);
  for (const plot of Plot.all) plot.redraw();
}

async function start() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const setTheme = (theme = keptTheme()) => setDark(theme ? theme === "dark" : prefersDark.matches);
  setTheme();
  prefersDark.addEventListener("change", () => setTheme());
  byId("theme").addEventListener("click", () =>
    setTheme(keptTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark")),
  );
  show(await embeddedData());
  readAddress();
  keepAddress();
  listenForStudies();
  byId("quick").addEventListener("change", addQuickFilter);
  byId("stop").addEventListener("click", askToStop);
  Plot.holdWhileDragging(byId("views"));
  document.addEventListener("click", (event) => {
    const { trial, filter } = event.target.closest?.("[data-trial], [data-filter]")?.dataset ?? {};
    if (trial && hasSelectedText() && event.target.closest("td")) return;
    if (trial) pick(Number(trial), event);
    if (filter) table.listOnly(filter), byId("trials").scrollIntoView();
  });
  document.addEventListener("keydown", (event) => {
    const isFree = event.target !== byId("filter") && !document.querySelector("dialog[open]");
    if (event.key === "Escape" && isFree) select(null);
  });
  if (document.documentElement.dataset.mode === "live") follow();
}

start();
