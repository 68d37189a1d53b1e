// A card for each view: its title, its controls, its key, its plots and its notes.

class View {
  constructor(id) {
    this.plots = [];
    this.hidden = new Set();
    this.reset = control("Reset view", () => this.resetPlots());
    this.log = control("Log scale", () => this.#rescale(this.#isLog() ? "linear" : "log"));
    this.brush = control("Brush", () => this.#toggleBrush());
    this.choice = element("select", {
      class: "control",
      "aria-label": "What to plot",
      change: () => this.#choose(this.choice.value),
    });
    this.title = element("h2");
    const buttons = [this.reset, this.brush, this.log, this.choice];
    const controls = element("div", { class: "controls" }, buttons);
    this.node = element(
      "section",
      { id, class: "card" },
      element("div", { class: "card-head" }, this.title, controls),
      (this.caption = element("p", { class: "caption" })),
      (this.key = element("div", { class: "key" })),
      (this.panels = element("div", { class: "panels" })),
      (this.notes = element("div", { class: "notes" })),
    );
  }

  show(data = this.data) {
    this.data = data;
    if (!Object.hasOwn(data.charts, this.chosen)) [this.chosen] = Object.keys(data.charts);
    const { panels, notes } = data.charts[this.chosen];
    this.title.textContent = data.title;
    this.caption.textContent = data.caption;
    fill(this.notes, notes, () => notes.map((note) => element("p", {}, note)));
    this.panels.classList.toggle("several", panels.length > 1);
    for (const plot of this.plots.splice(panels.length)) plot.remove();
    panels.forEach((figure, place) => {
      if (!this.plots[place]) this.panels.append((this.plots[place] = new Plot(this)).node);
      this.plots[place].show(figure, `${data.title}. The table of trials has the numbers.`);
    });
    this.#showKey(panels);
    this.showControls();
  }

  remove() {
    for (const plot of this.plots) plot.remove();
    this.node.remove();
  }

  showControls() {
    const names = Object.keys(this.data.charts);
    fillOptions(
      this.choice,
      names.map((name) => [name, name]),
      this.chosen,
    );
    this.choice.hidden = names.length < 2;
    this.reset.hidden = !this.plots.some((plot) => plot.narrowed);
    this.log.hidden = !(this.data.scalable && this.#isPositive());
    this.log.setAttribute("aria-pressed", this.#isLog());
    const [plot] = this.plots;
    this.brush.hidden = !(plot?.figure.layout.meta?.brushed && isTouched());
    this.brush.setAttribute("aria-pressed", plot?.dragmode === "select");
    writeAddress();
  }

  /** What the reader has chosen here, as text for the address. */
  choices() {
    const unlessEmpty = (list) => (list.length ? list : undefined);
    const zooms = this.plots.map((plot) => plot.zoom);
    const text = JSON.stringify({
      chosen: this.chosen === Object.keys(this.data.charts)[0] ? undefined : this.chosen,
      scale: this.scale,
      hidden: unlessEmpty([...this.hidden]),
      brushes: unlessEmpty([...(this.plots[0]?.brushes ?? [])]),
      zooms: zooms.some((zoom) => Object.keys(zoom).length) ? zooms : undefined,
    });
    return text === "{}" ? "" : text;
  }

  /** Take up choices from an address, which may hold anything. */
  restore({ chosen, scale, hidden, brushes, zooms }) {
    const listed = (list) => (Array.isArray(list) ? list : []);
    this.chosen = typeof chosen === "string" ? chosen : undefined;
    this.scale = SCALES.includes(scale) ? scale : undefined;
    this.hidden = new Set(listed(hidden));
    this.show();
    this.plots.forEach((plot, place) => plot.restore(listed(zooms)[place], listed(brushes)));
    this.showControls();
  }

  /** On a touch screen a drag scrolls, and the plot's own toolbar may be scrolled out of sight. */
  #toggleBrush() {
    const [plot] = this.plots;
    plot.dragmode = plot.dragmode === "select" ? false : "select";
    plot.redraw();
    this.showControls();
  }

  resetPlots() {
    for (const plot of this.plots) plot.reset();
    this.show();
    table.show();
  }

  #choose(name) {
    this.chosen = name;
    this.#rescale(undefined);
  }

  #rescale(scale) {
    this.scale = scale;
    for (const plot of this.plots) delete plot.zoom.yaxis;
    this.show();
  }

  #isLog() {
    const [plot] = this.plots;
    return (plot?.zoom.yaxis?.type ?? this.scale ?? plot?.figure.layout.yaxis.type) === "log";
  }

  #isPositive() {
    const traces = this.plots[0]?.figure.data ?? [];
    return this.#isLog() || traces.every((trace) => trace.y.every((y) => y === null || y > 0));
  }

  #showKey(panels) {
    const keyed = panels.flatMap((panel) => panel.data).filter((trace) => trace.showlegend);
    const entries = [...new Map(keyed.map((trace) => [trace.name, trace.meta]))].reverse();
    const entry = ([name, look]) => {
      const click = () => {
        if (!this.hidden.delete(name)) this.hidden.add(name);
        this.show();
      };
      const attributes = { click, "aria-pressed": !this.hidden.has(name), title: "Hide or show" };
      return element("button", attributes, glyph(look), name);
    };
    fill(this.key, [entries, [...this.hidden]], () => entries.map(entry));
  }
}

const views = new Map();

function showViews() {
  const wanted = state.data.views;
  for (const [id, view] of views) {
    if (wanted.some((data) => data.id === id)) continue;
    view.remove();
    views.delete(id);
  }
  wanted.forEach((data, place) => {
    if (!views.has(data.id)) {
      views.set(data.id, new View(data.id));
      byId("views").insertBefore(views.get(data.id).node, byId("views").children[place] ?? null);
    }
    // A redraw takes away the label under the mouse, so only what has changed is drawn.
    const [view, signature] = [views.get(data.id), state.data.version && JSON.stringify(data)];
    if (!signature || signature !== view.signature) view.show(data);
    view.signature = signature;
  });
  const links = wanted.map(({ id, title }) => [id, title]);
  if (state.data.table.rows.length) links.push(["trials", "Trials"]);
  fill(byId("contents"), links, () =>
    links.map(([id, title]) => element("button", { click: () => byId(id).scrollIntoView() }, title)),
  );
}
