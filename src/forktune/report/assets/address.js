// The address holds the selection and the filter, so a link or a reload brings the view back.

function readAddress() {
  const kept = new URLSearchParams(location.hash.slice(1));
  const trials = (key) =>
    (kept.get(key) ?? "")
      .split(",")
      .filter((text) => /^\d+$/.test(text) && state.data.table.rows[text])
      .map(Number);
  state.selected = trials("trial")[0] ?? null;
  state.beside = trials("beside");
  state.wantedState = kept.get("state") ?? "";
  byId("filter").value = kept.get("filter") ?? "";
}

function writeAddress() {
  const parts = {
    trial: state.selected ?? "",
    beside: state.beside.join(","),
    filter: byId("filter").value,
    state: state.wantedState,
  };
  const hash = String(new URLSearchParams(Object.entries(parts).filter(([, text]) => text !== "")));
  if (hash !== location.hash.slice(1)) {
    history.replaceState(null, "", location.href.split("#")[0] + (hash && `#${hash}`));
  }
}

/** On a dashboard: the database's studies, to switch to or to compare with. */
function showStudies() {
  const { studies = [], shown: names = [] } = state.data;
  const several = names.length > 1 ? [["", `${names.length} studies`]] : [];
  const others = studies.filter(([name]) => !names.includes(name));
  fillOptions(byId("study"), [...several, ...studies], several.length ? "" : names[0]);
  fillOptions(byId("versus"), [["", "Compare with…"], ...others], "");
  byId("study").hidden = studies.length < 2;
  byId("versus").hidden = !others.length;
}

function openStudies(names) {
  location.assign(`?${new URLSearchParams(names.map((name) => ["study", name]))}`);
}
