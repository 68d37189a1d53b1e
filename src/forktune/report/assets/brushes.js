// In parallel coordinates, the stretch of each axis that a trial must pass through to be drawn.

class Brushes extends Map {
  /** A dragged box applies to the axis that is nearest its middle. */
  add({ x, y }) {
    this.set(Math.round((x[0] + x[1]) / 2), [Math.min(...y), Math.max(...y)]);
  }

  /** The trials in these traces that pass through every stretch. */
  passing(traces) {
    return new Set(traces.flatMap((trace) => this.applyTo(trace).customdata));
  }

  applyTo(trace) {
    if (!this.size) return trace;
    const misses = (_, i) => {
      const [low, high] = this.get(trace.x[i]) ?? [];
      return low !== undefined && (trace.y[i] === null || trace.y[i] < low || trace.y[i] > high);
    };
    const left = new Set(trace.customdata.filter(misses));
    const kept = (list) => list.filter((_, i) => !left.has(trace.customdata[i]));
    const keys = ["x", "y", "customdata", "hovertext"].filter((key) => trace[key]);
    const lists = keys.map((key) => [key, kept(trace[key])]);
    return { ...trace, ...Object.fromEntries(lists) };
  }

  shapes(color) {
    const line = { color, width: 10 };
    return [...this].map(([x, [y0, y1]]) => ({
      type: "line",
      x0: x,
      x1: x,
      y0,
      y1,
      line,
      opacity: 0.5,
    }));
  }
}
