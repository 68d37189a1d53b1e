// Starting the page, and on a dashboard keeping it up to date.

const POLL_MILLISECONDS = 300;
const RETRY_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 5000;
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
  state.data = data;
  if (!data.table.rows[state.selected]) state.selected = null;
  document.title = `${data.name} · forktune`;
  document.querySelector("h1").textContent = data.name;
  byId("setup").textContent = data.setup;
  byId("empty").hidden = data.table.rows.length > 0;
  // The only markup that comes as data. markup.py has escaped the users' text in it.
  fill(byId("summary"), data.summary, () => [
    document.createRange().createContextualFragment(data.summary),
  ]);
  showViews();
  table.show();
  showSelected();
}

function select(number) {
  state.selected = number;
  table.reveal(number ?? table.cursor);
  showSelected();
  for (const plot of Plot.all) plot.redraw();
}

function showSelected() {
  showStory();
  for (const button of document.querySelectorAll("button.trial")) {
    button.classList.toggle("selected", Number(button.dataset.trial) === state.selected);
  }
}

function setDark(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", dark);
  for (const plot of Plot.all) plot.redraw();
}

async function follow() {
  for (;;) {
    // A server that waits for its database, or a tunnel that hangs, gives no error.
    const waiting = setTimeout(showStatus, PATIENCE_MILLISECONDS, "Waiting");
    const news = document.hidden ? null : await fetchNews().catch(() => false);
    clearTimeout(waiting);
    showStatus(news === false ? "Disconnected" : "Live");
    if (news) show(news);
    const pause = news === false ? RETRY_MILLISECONDS : POLL_MILLISECONDS;
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

function showStatus(text) {
  const status = byId("live");
  fill(status, text, () => [text]);
  status.classList.toggle("lost", text !== "Live");
  status.hidden = false;
}

async function fetchNews() {
  const response = await fetch(`data?have=${state.data.version}`);
  if (!response.ok) return false;
  return response.status === 204 ? null : unpack(response.body);
}

async function start() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  setDark(prefersDark.matches);
  prefersDark.addEventListener("change", () => setDark(prefersDark.matches));
  byId("theme").addEventListener("click", () =>
    setDark(document.documentElement.dataset.theme !== "dark"),
  );
  show(await embeddedData());
  Plot.holdWhileDragging(byId("views"));
  document.addEventListener("click", (event) => {
    const trial = event.target.closest?.("[data-trial]");
    if (trial) select(Number(trial.dataset.trial));
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && event.target !== byId("filter")) select(null);
  });
  if (document.documentElement.dataset.mode === "live") follow();
}

start();
