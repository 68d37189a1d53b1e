"use strict";
// The scripts are joined into one, in the order that page.py lists them.

const byId = (id) => document.getElementById(id);

/** A new element. Strings among its children are text, never markup. */
function element(name, attributes = {}, ...children) {
  const made = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(key, value);
    else if (value != null) made.setAttribute(key, value);
  }
  made.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return made;
}

function glyph(look) {
  const style = `color: ${look.colour}`;
  return element("span", { class: "glyph", style, "aria-hidden": true }, look.glyph);
}

function trialButton(number) {
  const attributes = { class: "trial", "data-trial": number, "aria-label": `trial ${number}` };
  return element("button", attributes, String(number));
}

const FOCUSABLE = "button, select, summary, [tabindex]";
const filledFrom = new WeakMap();

/**
 * Give `parent` the children that `make` returns, unless `source` is as it was last time. The
 * keyboard's focus, any scrolling and what is open stay where they were, so a live page can be read in peace.
 */
function fill(parent, source, make) {
  const signature = JSON.stringify(source);
  if (filledFrom.get(parent) === signature) return;
  filledFrom.set(parent, signature);
  const focused = [...parent.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const scrolled = [...parent.querySelectorAll(".scroll")].map((box) => [
    box.scrollLeft,
    box.scrollTop,
  ]);
  const opened = [...parent.querySelectorAll("details[open]")].map((each) => each.dataset.key);
  parent.replaceChildren(...make().flat(Infinity).filter(Boolean));
  for (const each of parent.querySelectorAll("details")) {
    each.open ||= opened.includes(each.dataset.key);
  }
  parent
    .querySelectorAll(".scroll")
    .forEach((box, place) => box.scrollTo(...(scrolled[place] ?? [0, 0])));
  parent.querySelectorAll(FOCUSABLE)[focused]?.focus({ preventScroll: true });
}

function fillOptions(select, options, chosen) {
  fill(select, options, () => options.map(([value, text]) => element("option", { value }, text)));
  select.value = chosen;
}

/** A cell of the table, as text. */
function shown(cell, digits) {
  if (typeof cell !== "number" || Number.isSafeInteger(cell)) return String(cell ?? "");
  const rounded = Number(cell.toPrecision(digits));
  const extreme = Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e7;
  return extreme ? rounded.toExponential() : String(rounded);
}

function control(text, click, attributes = {}) {
  return element("button", { class: "control", click, ...attributes }, text);
}
