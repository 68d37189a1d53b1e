// The reader's place on the page, which outlasts an update and a reload.

const SUMMARY_PARTS = ["tiles", "advice", "blocks"];

/** What can be read, by a name that stays the same when it is drawn again. */
function landmarks() {
  const found = [
    ...SUMMARY_PARTS.map((name) => [name, document.querySelector(`#summary .${name}`)]),
    ...[...views].map(([id, view]) => [id, view.panels]),
    ...["trials", "beside"].map((id) => [id, byId(id)]),
  ];
  return new Map(found.filter(([, node]) => node && !node.hidden));
}

/** The part that is under the mouse, or else that fills most of the screen, and where it is. */
function placeNow() {
  const canHover = matchMedia("(hover: hover)").matches;
  let [place, most] = [null, 0];
  for (const [name, node] of landmarks()) {
    const { top, bottom } = node.getBoundingClientRect();
    const seen = Math.min(bottom, innerHeight) - Math.max(top, 0);
    const weight = seen > 0 && canHover && node.matches(":hover") ? Infinity : seen;
    if (weight > most) [place, most] = [{ name, top }, weight];
  }
  return place;
}

function returnTo(place) {
  const node = place && landmarks().get(place.name);
  if (node) scrollBy(0, node.getBoundingClientRect().top - place.top);
}

/** Whatever grows above it, what is being read stays where it is. */
function inPlace(change) {
  const place = placeNow();
  change();
  returnTo(place);
}
