// Keeping a dashboard's page up to date.

const POLL_MILLISECONDS = 300;
const RETRY_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 5000;
// A click is over only when its event has been handled, which is after the button's release.
const CLICK_MILLISECONDS = 100;

let pressedUntil = 0;
let demanded = null;
let wake = () => {};

/** An update would take away what is being clicked, or the text that is selected. */
const isPressed = () => performance.now() < pressedUntil;
const hasSelectedText = () => !getSelection().isCollapsed;

async function follow() {
  addEventListener("pointerdown", () => (pressedUntil = Infinity), true);
  const release = () => (pressedUntil = performance.now() + CLICK_MILLISECONDS);
  for (const name of ["pointerup", "pointercancel", "contextmenu", "change"]) {
    addEventListener(name, release, true);
  }
  // The window's own alone, since a press also takes the focus from an element.
  addEventListener("blur", release);
  let held = null;
  for (;;) {
    // Taken before the request, so that it is met by data that has the action in it.
    const demand = demanded;
    const woken = new Promise((resume) => (wake = resume));
    // A server that waits for its database, or a tunnel that hangs, gives no error.
    const waiting = setTimeout(showStatus, PATIENCE_MILLISECONDS, "Waiting");
    const { news, trouble } = document.hidden ? {} : await fetchNews(held ?? state.data);
    clearTimeout(waiting);
    held = news ?? held;
    const isDemanded = demand && !trouble && !document.hidden;
    if (held && (isDemanded || (!isPressed() && !hasSelectedText()))) {
      update(held);
      held = null;
    }
    if (isDemanded && state.data.table.rows[demand.trial]) inPlace(() => select(demand.trial));
    if (isDemanded && demanded === demand) demanded = null;
    const quiet = state.data.awaited ? "Waiting for the study" : "Live";
    showStatus(trouble ?? (held && hasSelectedText() ? "Held while text is selected" : quiet));
    setTimeout(wake, trouble ? RETRY_MILLISECONDS : POLL_MILLISECONDS);
    await woken;
  }
}

/** Show the result of an action at once, with this trial selected. */
function updateNow(trial) {
  demanded = { trial };
  wake();
}

function update(data) {
  const before = state.data;
  inPlace(() => show(data));
  if (data.uid && before.uid === data.uid && before.name !== data.name) {
    tell(`${before.name} was renamed to ${data.name}.`);
  }
  // The study that it waited for has come, or another has taken the place of the one shown.
  if (before.uid !== data.uid) (isAddressRead = false), readAddress();
}

function showStatus(text) {
  const status = byId("live");
  fill(status, text, () => [text]);
  status.classList.toggle("lost", text !== "Live");
  status.hidden = false;
}

async function fetchNews({ version, shown: names }) {
  try {
    const response = await fetch(`data?${queryFor(names)}&have=${version}`);
    if (response.status === 403) return { trouble: "Restarted: open the address that it printed" };
    if (response.status === 503) return { trouble: await response.text() };
    if (!response.ok) return { trouble: "Disconnected" };
    return response.status === 204 ? {} : { news: await unpack(response.body) };
  } catch {
    return { trouble: "Disconnected" };
  }
}
