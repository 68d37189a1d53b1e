// The table's filter: words that a trial must have, and comparisons such as lr<0.01.

const COMPARISONS = {
  "<=": (cell, bound) => cell <= bound,
  ">=": (cell, bound) => cell >= bound,
  "<": (cell, bound) => cell < bound,
  ">": (cell, bound) => cell > bound,
};
const SPELT_OUT = new Map([
  ["inf", Infinity],
  ["-inf", -Infinity],
  ["nan", NaN],
]);

/** NaN and the infinities come as text, since JSON has no other way. */
const asNumber = (cell) => SPELT_OUT.get(cell) ?? cell;

/** A test of a row, and what is wrong with the query, if anything. */
function parseFilter(query, columns) {
  const tests = [];
  let rest = query.toLowerCase().replaceAll("−", "-");
  let fault = null;
  const indexes = columns.map((_, index) => index);
  // The longest first, or "rate" would take the end of "learning rate".
  indexes.sort((one, other) => columns[other].name.length - columns[one].name.length);
  for (const index of indexes) {
    const name = columns[index].name.toLowerCase().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    const pattern = new RegExp(`(?:^|\\s)${name}\\s*(<=|>=|!=|==?|<|>)\\s*(\\S*)`, "g");
    rest = rest.replace(pattern, (_, sign, operand) => {
      if (!operand) return " ";
      if (sign in COMPARISONS && Number.isNaN(Number(operand)))
        fault = `${operand} is not a number.`;
      tests.push((row) => compare(row.cells[index], sign, operand, digitsOf(columns[index])));
      return " ";
    });
  }
  for (const word of rest.split(/\s+/).filter(Boolean)) {
    tests.push((row) => (row.text ??= searchable(row)).includes(word));
  }
  return { matches: (row) => tests.every((test) => test(row)), fault };
}

function compare(cell, sign, operand, digits) {
  if (cell === null) return sign === "!=";
  if (sign in COMPARISONS) return COMPARISONS[sign](asNumber(cell), Number(operand));
  const equal =
    typeof cell === "number"
      ? [cell, Number(shown(cell, digits))].includes(Number(operand))
      : cell.toLowerCase() === operand;
  return equal === (sign !== "!=");
}

function searchable(row) {
  return [...row.cells.map((cell) => shown(cell, 6)), row.story, row.traceback]
    .join("\n")
    .toLowerCase();
}

const digitsOf = (column) => (column.kind === "value" ? 6 : 4);
