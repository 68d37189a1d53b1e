// Keeping a dashboard's page up to date.

const POLL_MILLISECONDS = 300;
const RETRY_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 5000;
// A click is over only when its event has been handled, which is after the button's release.
const CLICK_MILLISECONDS = 100;

let pressedUntil = 0;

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
    // A server that waits for its database, or a tunnel that hangs, gives no error.
    const waiting = setTimeout(showStatus, PATIENCE_MILLISECONDS, "Waiting");
    const { news, trouble } = document.hidden ? {} : await fetchNews(held ?? state.data);
    clearTimeout(waiting);
    held = news ?? held;
    if (held && !isPressed() && !hasSelectedText()) {
      show(held);
      held = null;
    }
    showStatus(trouble ?? (held && hasSelectedText() ? "Held while text is selected" : "Live"));
    const pause = trouble ? RETRY_MILLISECONDS : POLL_MILLISECONDS;
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

function showStatus(text) {
  const status = byId("live");
  fill(status, text, () => [text]);
  status.classList.toggle("lost", text !== "Live");
  status.hidden = false;
}

async function fetchNews({ version, shown: names }) {
  const query = new URLSearchParams([["have", version], ...names.map((name) => ["study", name])]);
  try {
    const response = await fetch(`data?${query}`);
    if (response.status === 404) return { trouble: "This study was deleted or renamed" };
    if (!response.ok) return { trouble: "Disconnected" };
    return response.status === 204 ? {} : { news: await unpack(response.body) };
  } catch {
    return { trouble: "Disconnected" };
  }
}
