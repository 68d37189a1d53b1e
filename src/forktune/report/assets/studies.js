// On a dashboard: the database's studies, to switch to or to compare with.

function showStudies() {
  const { studies = [], shown: names = [] } = state.data;
  const others = studies.filter(([name]) => !names.includes(name));
  const isOne = names.length === 1 && others.length < studies.length;
  const none = [["", names.length > 1 ? `${names.length} studies` : "Open a study…"]];
  fillOptions(byId("study"), [...(isOne ? [] : none), ...studies], isOne ? names[0] : "");
  fillOptions(byId("versus"), [["", "Compare with…"], ...others], "");
  byId("study").hidden = studies.length < (isOne ? 2 : 1);
  byId("versus").hidden = !others.length || Boolean(state.data.awaited);
  const remove = (name) => {
    const text = new Map(studies).get(name) ?? name;
    const without = () => openStudies(names.filter((each) => each !== name));
    return control(`${text} ✕`, without, { "aria-label": `Take ${text} out` });
  };
  fill(byId("compared"), names, () => (names.length > 1 ? names.map(remove) : []));
}

/** The query that asks a dashboard for these studies. */
function queryFor(names) {
  const token = new URLSearchParams(location.search).get("token");
  return new URLSearchParams([...names.map((name) => ["study", name]), ["token", token]]);
}

const openStudies = (names) => location.assign(`?${queryFor(names)}`);

function listenForStudies() {
  byId("study").addEventListener("change", ({ target }) => openStudies([target.value]));
  byId("versus").addEventListener("change", ({ target }) =>
    openStudies([...state.data.shown, target.value]),
  );
}
