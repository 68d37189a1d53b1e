// The address holds all that the reader has chosen, so a link or a reload brings the view back.

// Browsers limit how often the address may change, and a scroll would ask for more.
const SCROLL_MILLISECONDS = 150;

let isAddressRead = false;
let isWriteDue = false;

/** Take up the address. It is called once the views exist. */
function readAddress() {
  let kept = new URLSearchParams(location.hash.slice(1));
  // Another study may have taken the name, or the file, of the one that it was written for.
  if (kept.has("of") && kept.get("of") !== identity()) kept = new URLSearchParams();
  const trials = (key) =>
    (kept.get(key) ?? "")
      .split(",")
      .filter((text) => /^\d+$/.test(text) && state.data.table.rows[text])
      .map(Number);
  state.selected = trials("trial")[0] ?? null;
  state.beside = trials("beside");
  const wanted = kept.get("state");
  state.wantedState = Object.hasOwn(state.data.table.looks, wanted) ? wanted : "";
  byId("filter").value = kept.get("filter") ?? "";
  const [, minus, key] = kept.get("sort")?.match(/^(-?)(.+)$/s) ?? [];
  table.sort = key ? { key, sign: minus ? -1 : 1 } : null;
  table.page = Math.max(Number.parseInt(kept.get("page")) - 1, 0) || 0;
  for (const [id, view] of views) view.restore(parsed(kept.get(id)));
  table.show();
  if (!kept.has("page")) table.reveal(state.selected);
  showSelected();
  const [name, top] = kept.get("at")?.split(",") ?? [];
  returnTo({ name, top: Number(top) || 0 });
  isAddressRead = true;
  writeAddress();
}

/** Once for all the changes of one update. */
function writeAddress() {
  if (!isWriteDue) queueMicrotask(writeAddressNow);
  isWriteDue = true;
}

function writeAddressNow() {
  isWriteDue = false;
  if (!isAddressRead) return;
  const place = scrollY > 0 && placeNow();
  const parts = Object.entries({
    trial: state.selected ?? "",
    beside: state.beside.join(","),
    filter: byId("filter").value,
    state: state.wantedState,
    sort: table.sort ? (table.sort.sign < 0 ? "-" : "") + table.sort.key : "",
    page: table.page ? table.page + 1 : "",
    ...Object.fromEntries([...views].map(([id, view]) => [id, view.choices()])),
    at: place ? `${place.name},${Math.round(place.top)}` : "",
  }).filter(([, text]) => text !== "");
  const address = new URL(location);
  address.hash = parts.length ? new URLSearchParams([...parts, ["of", identity()]]) : "";
  if (state.data.shown) address.search = queryFor(state.data.shown);
  if (address.href !== location.href) history.replaceState(null, "", address);
}

function keepAddress() {
  let soon;
  history.scrollRestoration = "manual";
  addEventListener("scroll", () => {
    clearTimeout(soon);
    soon = setTimeout(writeAddress, SCROLL_MILLISECONDS);
  });
  addEventListener("hashchange", () => ((isAddressRead = false), readAddress()));
}

const identity = () => state.data.uid ?? "";

/** An address may have been cut short, or edited. */
function parsed(text) {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

/** The theme is the reader's and not the link's, so the browser keeps it, where it may. */
function keptTheme(theme) {
  try {
    if (theme) localStorage.setItem("forktune-theme", theme);
    return localStorage.getItem("forktune-theme");
  } catch {
    return theme;
  }
}
