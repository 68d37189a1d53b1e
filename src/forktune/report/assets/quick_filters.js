// Filters that need no typing: each choice of a parameter, and each quarter of its numbers.

const MOST_CHOICES_OFFERED = 12;

function quickFilters({ columns }) {
  return columns.flatMap(({ key, names: [name], cells, listed }) => {
    if (!listed || !/^(params\.|trial\.(value|feasible))/.test(key)) return [];
    const isAlone = columns.filter((each) => each.names.includes(name)).length === 1;
    const tests = testsOf(quoted(isAlone ? name : key), Object.values(cells));
    return tests.length > 1 ? [[name, tests]] : [];
  });
}

const quoted = (text) =>
  /^(?!not$)[\w.+-]+$/i.test(text) ? text : text.includes('"') ? `'${text}'` : `"${text}"`;

function testsOf(name, cells) {
  const distinct = [...new Set(cells)].sort((one, other) => inOrder(one, other, 1));
  if (distinct.length <= MOST_CHOICES_OFFERED && !distinct.some(isFraction)) {
    return distinct.map((cell) => `${name} = ${quoted(cell)}`);
  }
  const numbers = cells.filter((cell) => typeof cell === "number").sort((one, other) => one - other);
  const at = (quarter) => shown(numbers[Math.floor((numbers.length * quarter) / 4)], 2);
  const cuts = [...new Set(numbers.length ? [1, 2, 3].map(at) : [])];
  return [...cuts.map((cut) => `${name} < ${cut}`), ...cuts.map((cut) => `${name} >= ${cut}`)];
}

const isFraction = (cell) => typeof cell === "number" && !Number.isInteger(cell);

function showQuickFilters() {
  const groups = quickFilters(state.data.table);
  const option = (test) => element("option", { value: test }, test);
  fill(byId("quick"), groups, () => [
    element("option", { value: "" }, "Add a filter…"),
    groups.map(([label, tests]) => element("optgroup", { label }, tests.map(option))),
  ]);
}

function addQuickFilter() {
  const [before, test] = [byId("filter").value.trim(), byId("quick").value];
  const kept = /\bor\b/i.test(before) ? `(${before})` : before;
  byId("quick").value = "";
  table.filterBy(kept ? `${kept} and ${test}` : test);
}
