// The table of trials: sorted, filtered, a page at a time.

const PAGE_ROWS = 25;
const ROW_KEYS = {
  ArrowUp: -1,
  ArrowDown: 1,
  PageUp: -PAGE_ROWS,
  PageDown: PAGE_ROWS,
  Home: -Infinity,
  End: Infinity,
};
const collator = new Intl.Collator("en", { numeric: true });

class Table {
  // Without a sort, the best come first.
  sort = null;
  page = 0;
  // The trial whose row the Tab key stops at.
  cursor = null;
  listed = [];

  constructor() {
    this.head = document.querySelector("#trials thead");
    this.body = document.querySelector("#trials tbody");
    byId("filter").addEventListener("input", ({ target }) => this.filterBy(target.value));
    byId("state").addEventListener("input", ({ target }) => {
      state.wantedState = target.value;
      this.#turnTo(0);
    });
    byId("previous").addEventListener("click", () => this.#turnTo(this.page - 1));
    byId("next").addEventListener("click", () => this.#turnTo(this.page + 1));
    this.body.addEventListener("keydown", (event) => this.#press(event));
  }

  show() {
    const { rows, looks, columns } = state.data.table;
    byId("trials").hidden = !rows.length;
    const states = Object.keys(looks).map((name) => [name, name]);
    const wanted = state.wantedState;
    fillOptions(byId("state"), [["", "all states"], ...states], wanted);
    const { matches, fault } = parseFilter(byId("filter").value, columns);
    const brushed = Plot.brushedTrials();
    this.listed = this.#sorted().filter(
      (number) =>
        (!wanted || cellOf("state", number) === wanted) &&
        (!brushed || brushed.has(number)) &&
        matches(number),
    );
    this.page = Math.max(Math.min(this.page, Math.ceil(this.listed.length / PAGE_ROWS) - 1), 0);
    const first = this.page * PAGE_ROWS;
    const numbers = this.listed.slice(first, first + PAGE_ROWS);
    this.#showRows(numbers);
    this.#showPager(first, numbers.length, brushed);
    fill(byId("fault"), fault, () => [fault]);
    byId("filter").setAttribute("aria-invalid", Boolean(fault));
    writeAddress();
  }

  filterBy(query) {
    if (byId("filter").value !== query) byId("filter").value = query;
    this.#turnTo(0);
  }

  /** List the trials that pass this filter, whatever else had narrowed the table. */
  listOnly(query) {
    state.wantedState = "";
    for (const view of views.values()) {
      if (view.plots.some((plot) => plot.brushes.size)) view.resetPlots();
    }
    this.filterBy(query);
  }

  /** Turn to a trial's page, if the filter lets it through. */
  reveal(number) {
    this.cursor = number;
    const place = this.listed.indexOf(number);
    this.#turnTo(place < 0 ? this.page : Math.floor(place / PAGE_ROWS));
  }

  #turnTo(page) {
    this.page = page;
    this.show();
  }

  #sorted() {
    const { columns, rows, order } = state.data.table;
    const numbers = [...new Set([...order, ...rows.keys()])];
    const by = columns.find((column) => column.key === this.sort?.key)?.cells;
    if (!by) return numbers;
    const cells = rows.map((_, row) => (by[row] === "nan" ? NaN : (numberIn(by[row]) ?? by[row])));
    return numbers.sort((one, other) => inOrder(cells[one], cells[other], this.sort.sign));
  }

  /** Ascending, descending, and back to the best first. */
  #sortBy(key) {
    const sign = key === this.sort?.key ? this.sort.sign - 2 : 1;
    this.sort = sign < -1 ? null : { key, sign };
    this.#turnTo(0);
  }

  #showRows(numbers) {
    const columns = state.data.table.columns.filter((column) => column.listed);
    const kinds = columns.map(({ cells }, index) =>
      index && Object.values(cells).some((cell) => typeof cell === "number") ? "number" : null,
    );
    fill(this.head, [columns.map((column) => [column.key, column.heading]), kinds, this.sort], () => [
      element("tr", {}, columns.map((column, index) => this.#heading(column, kinds[index]))),
    ]);
    const stop = numbers.includes(this.cursor) ? this.cursor : numbers[0];
    const focused = this.body.contains(document.activeElement);
    const texts = numbers.map((number) =>
      columns.map(({ key, cells }) => shown(cells[number], key.startsWith("trial.value") ? 6 : 4)),
    );
    const labels = columns.map((column) => new Map(column.labels));
    fill(this.body, [texts, state.data.table.leaders, state.selected, stop], () =>
      numbers.map((number, place) => this.#row(number, texts[place], labels, kinds, stop)),
    );
    if (focused) this.body.querySelector("[tabindex='0']")?.focus({ preventScroll: true });
  }

  #heading({ key, heading }, kind) {
    const sorted = key === this.sort?.key ? (this.sort.sign > 0 ? "ascending" : "descending") : null;
    const button = element("button", { click: () => this.#sortBy(key), title: key }, heading);
    return element("th", { scope: "col", class: kind, "aria-sort": sorted }, button);
  }

  #row(number, texts, labels, kinds, stop) {
    const { leaders, looks } = state.data.table;
    const cells = texts.map((text, index) => {
      const label = labels[index].get(text);
      return element("td", { class: kinds[index], title: label && text }, label ?? text);
    });
    if (leaders.includes(number))
      cells[0].append(element("span", { class: "star", title: "best" }, " ★"));
    cells[1].prepend(glyph(looks[cellOf("state", number)]));
    const attributes = {
      "data-trial": number,
      "aria-current": number === state.selected,
      tabindex: number === stop ? 0 : -1,
    };
    return element("tr", attributes, cells);
  }

  #showPager(first, count, brushed) {
    const [listed, all] = [this.listed.length, state.data.table.rows.length];
    const say = (number) => number.toLocaleString("en");
    const range = `${say(first + 1)}–${say(first + count)} of ${say(listed)}`;
    const text =
      range +
      (listed < all ? ` that match, among ${say(all)}` : "") +
      (this.sort ? "" : ", best first");
    const status =
      (count ? text : "No trial matches") + (brushed ? ", within the parallel coordinates' brushes" : "");
    fill(byId("matches"), status, () => [status]);
    byId("previous").disabled = first === 0;
    byId("next").disabled = first + count >= listed;
    byId("previous").hidden = byId("next").hidden = listed <= PAGE_ROWS;
  }

  #press(event) {
    const number = Number(event.target.dataset.trial);
    if (event.key === "Enter" || event.key === " ") {
      pick(number, event);
    } else if (event.key in ROW_KEYS) {
      const place = this.listed.indexOf(number) + ROW_KEYS[event.key];
      this.reveal(this.listed[Math.max(Math.min(place, this.listed.length - 1), 0)]);
      document.activeElement.scrollIntoView({ block: "nearest" });
    } else {
      return;
    }
    event.preventDefault();
  }
}

/** A cell in one of the trial's own columns. */
const cellOf = (name, number) =>
  state.data.table.columns.find((column) => column.key === `trial.${name}`).cells[number];

/** Numbers go before text, and blanks and NaN last, whichever way the column is sorted. */
function inOrder(one, other, sign) {
  const group = (cell) =>
    cell === undefined ? 3 : Number.isNaN(cell) ? 2 : typeof cell === "string" ? 1 : 0;
  if (group(one) !== group(other) || group(one) > 1) return group(one) - group(other);
  return sign * (group(one) ? collator.compare(one, other) : (one > other) - (one < other));
}
