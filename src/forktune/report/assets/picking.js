// Finding the trial under a click. Plotly's own click relies on its last hover, which a redraw
// clears, and prefers whatever is nearest to the winner's star that is drawn over it.

const REACH_PIXELS = 30;
const STAR_PIXELS = 9;
const SLIP_PIXELS = 5;

function listenForPicks(plot, choose) {
  plot.addEventListener("pointerdown", (down) => {
    if (down.button !== 0 || !down.target.closest(".nsewdrag, .cartesianlayer")) return;
    const release = (up) => {
      const slip = Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY);
      const trial = up.type === "pointerup" && slip <= SLIP_PIXELS ? trialAt(plot, down) : null;
      ended.abort();
      if (trial !== null) choose(trial, up);
    };
    const ended = new AbortController();
    for (const name of ["pointerup", "pointercancel"]) {
      addEventListener(name, release, { capture: true, signal: ended.signal });
    }
  });
}

function trialAt(plot, { clientX, clientY }) {
  const { xaxis, yaxis } = plot._fullLayout;
  const box = plot.getBoundingClientRect();
  const [x, y] = [clientX - box.x - xaxis._offset, clientY - box.y - yaxis._offset];
  let [nearest, least] = [null, REACH_PIXELS];
  for (const trace of plot.data.filter((each) => each.customdata && !each.fill)) {
    const isStar = trace.marker?.symbol === "star";
    trace.customdata.forEach((trial, i) => {
      if (!Number.isInteger(trial) || trace.y[i] === null) return;
      const ends = trace.base ? [trace.base[i], trace.base[i] + trace.x[i]] : [trace.x[i]];
      const [left, right = left] = ends.map((end) => xaxis.d2p(end));
      const away = Math.hypot(Math.max(left - x, x - right, 0), yaxis.d2p(trace.y[i]) - y);
      const distance = isStar && away <= STAR_PIXELS ? away - REACH_PIXELS : away;
      // Of equals, the last is drawn on top.
      if (distance <= least) [nearest, least] = [trial, distance];
    });
  }
  return nearest;
}
