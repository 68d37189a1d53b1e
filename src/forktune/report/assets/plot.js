// One Plotly figure. It keeps the reader's zoom.

const AXES = ["xaxis", "yaxis"];
const SCALES = ["linear", "log"];
const PLOTLY_OPTIONS = {
  displaylogo: false,
  doubleClick: false,
  showTips: false,
  showAxisRangeEntryBoxes: false,
};

class Plot {
  static all = new Set();
  static #drawing = false;
  static #dragging = false;

  constructor(view) {
    this.view = view;
    this.node = element("div", { class: "plot", role: "img" });
    this.zoom = {};
    this.brushes = new Brushes();
    this.resizes = new ResizeObserver(() => this.node.clientWidth !== this.width && this.redraw());
    this.resizes.observe(this.node);
    Plot.all.add(this);
  }

  show(figure, label) {
    this.figure = figure;
    this.node.style.height = `${figure.layout.height ?? 380}px`;
    this.node.style.minWidth = `${figure.layout.meta?.least_width ?? 0}px`;
    this.node.setAttribute("aria-label", label);
    this.redraw();
  }

  get narrowed() {
    return Object.keys(this.zoom).length > 0 || this.brushes.size > 0;
  }

  reset() {
    this.zoom = {};
    this.brushes.clear();
  }

  restore(zoom, brushes) {
    const isRange = (range) => Array.isArray(range) && range.length === 2 && range.every(Number.isFinite);
    this.reset();
    for (const axis of AXES) {
      const { range, type } = zoom?.[axis] ?? {};
      if (SCALES.includes(type)) this.#zoomTo(axis, isRange(range) ? range : undefined, type);
    }
    for (const brush of this.figure.layout.meta?.brushed ? brushes : []) {
      if (Number.isInteger(brush?.[0]) && isRange(brush[1])) this.brushes.set(...brush);
    }
  }

  /** With no range, it goes on following the data. */
  #zoomTo(axis, range, type) {
    this.zoom[axis] = { range, autorange: !range, type, ...freeTicks(type) };
  }

  remove() {
    Plot.all.delete(this);
    this.resizes.disconnect();
    Plotly.purge(this.node);
    this.node.remove();
  }

  redraw() {
    this.node.setAttribute("aria-busy", true);
    this.staleSince ??= performance.now();
    Plot.drawSoon();
  }

  /** The trials that pass the brushes, or null if there are none. */
  static brushedTrials() {
    const plot = [...Plot.all].find((each) => each.brushes.size);
    return plot ? plot.brushes.passing(plot.figure.data) : null;
  }

  /** One at a time, so that the page answers in between. Those in sight go first. */
  static async drawSoon() {
    if (Plot.#drawing) return;
    Plot.#drawing = true;
    try {
      for (;;) {
        await new Promise((resume) => setTimeout(resume));
        const stale = [...Plot.all].filter((plot) => plot.staleSince !== undefined);
        stale.sort((one, other) => one.staleSince - other.staleSince);
        const next = stale.find((plot) => plot.#inSight()) ?? stale[0];
        if (!next || Plot.#dragging) break;
        await next.#draw();
      }
    } finally {
      Plot.#drawing = false;
    }
  }

  /** To redraw under a drag would cancel it. */
  static holdWhileDragging(area) {
    area.addEventListener("pointerdown", (event) => {
      Plot.#dragging = Boolean(event.target.closest(".draglayer"));
    });
    for (const name of ["pointerup", "pointercancel", "blur"]) {
      addEventListener(name, () => {
        Plot.#dragging = false;
        setTimeout(Plot.drawSoon, 50);
      });
    }
  }

  #inSight() {
    const { top, bottom } = this.node.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  }

  async #draw() {
    const first = !this.node.data;
    const styles = getComputedStyle(document.body);
    const colour = (name) => styles.getPropertyValue(`--${name}`).trim();
    const { data } = this.figure;
    const traces = [
      ...data
        .filter((trace) => trace.visible !== false && !this.view.hidden.has(trace.legendgroup))
        .map((trace) => this.brushes.applyTo(trace)),
      ...highlights(data, this.view.data.along_steps, colour("ink")),
    ];
    this.staleSince = undefined;
    this.width = this.node.clientWidth;
    const layout = this.#layout(colour, styles.fontFamily);
    const tools = layout.meta?.brushed ? ["select2d"] : ["zoom2d", "pan2d", "autoScale2d"];
    const options = { ...PLOTLY_OPTIONS, modeBarButtons: [[...tools, "toImage"]] };
    await Plotly.react(this.node, traces, layout, options);
    if (first && Plot.all.has(this)) this.#listen();
    if (this.staleSince === undefined) this.node.removeAttribute("aria-busy");
  }

  #layout(colour, family) {
    const layout = structuredClone(this.figure.layout);
    const type = this.view.scale;
    if (type && type !== layout.yaxis.type) {
      Object.assign(layout.yaxis, { type, range: undefined, ...freeTicks(type) });
    }
    for (const axis of AXES) Object.assign(layout[axis], this.zoom[axis]);
    layout.shapes = [...(layout.shapes ?? []), ...this.brushes.shapes(colour("link"))];
    const tool = layout.meta?.brushed ? "select" : "zoom";
    // On a touch screen a drag must scroll the page, until a tool is chosen.
    const dragmode = this.dragmode ?? (isTouched() ? false : tool);
    const size = { width: this.width, height: this.node.clientHeight };
    // Left to itself, Plotly widens a straight drag to the whole plot.
    layout.selectdirection = "d";
    return { ...layout, ...size, dragmode, template: template(colour, family) };
  }

  #listen() {
    listenForPicks(this.node, pick);
    this.node.on("plotly_doubleclick", () => this.view.resetPlots());
    this.node.on("plotly_selected", (box) => {
      if (!box?.range) return;
      this.brushes.add(box.range);
      this.view.show();
      table.filterBy(byId("filter").value);
    });
    this.node.on("plotly_relayout", (change) => {
      this.dragmode = change.dragmode ?? this.dragmode;
      for (const axis of AXES) {
        if (!Object.keys(change).some((key) => key.startsWith(axis))) continue;
        const { range, type } = this.node.layout[axis];
        this.#zoomTo(axis, change[`${axis}.autorange`] ? undefined : [...range], type);
        this.redraw();
      }
      this.view.showControls();
    });
  }
}

const isTouched = () => matchMedia("(pointer: coarse)").matches;

/** The figure's own ticks suit only its own range. */
const freeTicks = (type) => ({ dtick: undefined, nticks: type === "log" ? 4 : 0 });

function template(colour, family) {
  const axis = {
    automargin: true,
    zeroline: false,
    gridcolor: colour("grid"),
    linecolor: colour("edge"),
    exponentformat: "e",
    minexponent: 5,
    separatethousands: true,
    minorloglabels: "complete",
    title: { standoff: 8, font: { size: 12 } },
  };
  const layout = {
    font: { family, size: 12, color: colour("soft") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    // The toolbar has the top margin to itself.
    margin: { t: 30, r: 24, b: 16, l: 12 },
    showlegend: false,
    hovermode: "closest",
    hoverdistance: 30,
    hoverlabel: {
      align: "left",
      bgcolor: colour("card"),
      bordercolor: colour("edge"),
      font: { family, size: 12, color: colour("ink") },
    },
    modebar: { bgcolor: colour("card"), color: colour("soft"), activecolor: colour("link") },
    annotationdefaults: { bgcolor: `${colour("card")}d0` },
    xaxis: { ...axis, showline: true },
    yaxis: { ...axis, ticklabelstandoff: 4 },
  };
  return { layout, data: { bar: [{ insidetextfont: { color: colour("ink") } }] } };
}
