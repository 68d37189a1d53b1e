// What the page shows, and the one trial that is selected in all of it.

const state = { data: null, selected: null, beside: [], wantedState: "" };

/** The selected trial and its ancestors, each with the step up to which it is one. */
function ancestry(number) {
  const until = new Map([[number, Infinity]]);
  const rows = state.data.table.rows;
  for (let fork = rows[number].fork; fork; fork = rows[fork.parent].fork) {
    until.set(fork.parent, fork.step);
  }
  return until;
}

/** Traces that go over a figure's own, and pick out the selected trial. */
function highlights(traces, alongSteps, ink) {
  if (state.selected === null) return [];
  const own = new Map([[state.selected, Infinity]]);
  const line = alongSteps ? ancestry(state.selected) : own;
  return traces.flatMap((trace) => {
    if (!trace.customdata || trace.uid === "grips") return [];
    const points = pointsOf(trace, trace.mode === "lines" ? line : own);
    if (!points.x.length) return [];
    const common = { uid: `selected-${trace.uid}`, name: "selected", hoverinfo: "skip" };
    return [{ ...common, ...points, ...highlightStyle(trace, ink) }];
  });
}

function pointsOf(trace, until) {
  const points = { x: [], y: [], ...(trace.base && { base: [] }) };
  const add = (x, y) => (points.x.push(x), points.y.push(y));
  trace.customdata.forEach((number, i) => {
    if (!until.has(number)) return;
    const [x, y, limit] = [trace.x[i], trace.y[i], until.get(number)];
    // A level stretch that passes the fork is cut there.
    const cut =
      trace.customdata[i - 1] === number && trace.x[i - 1] < limit && trace.y[i - 1] === y;
    if (x <= limit || cut) add(Math.min(x, limit), y);
    points.base?.push(trace.base[i]);
    if (trace.customdata[i + 1] === null) add(null, null);
  });
  return points;
}

function highlightStyle(trace, ink) {
  if (trace.type === "bar") {
    const marker = { color: "rgba(0,0,0,0)", line: { color: ink, width: 2.5 } };
    return { type: "bar", orientation: "h", width: trace.width, marker };
  }
  if (trace.fill) return { mode: "none", fill: "toself", fillcolor: `${ink}2b` };
  if (trace.mode === "lines") return { mode: "lines", line: { color: ink, width: 2 } };
  const symbol = trace.visible === false ? "circle-open-dot" : "circle-open";
  return { mode: "markers", marker: { symbol, size: 17, color: ink, line: { width: 2 } } };
}
