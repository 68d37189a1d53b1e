// The table's filter. It reads the grammar of ui/filters.py, and one test holds both.

const END = String.raw`(?![^\s<>=!(),\[\]&|])`;
const [AND, OR, NOT] = [`&&?|and${END}`, String.raw`\|\|?|or${END}`, `not${END}|!(?!=)`];
const SIGN = "<=|>=|!=|==?|<|>";
const QUOTED = `"([^"]*)"|'([^']*)'`;
const ITEM = String.raw`[^\s<>=!(),\[\]&|"']+`;
const WORD = String.raw`(?:${ITEM}|(?<=\d),(?=\d))+`;
const NUMBER = /^(?:[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf)|nan)$/i;
const ORDERS = {
  "<=": (cell, bound) => cell <= bound,
  ">=": (cell, bound) => cell >= bound,
  "<": (cell, bound) => cell < bound,
  ">": (cell, bound) => cell > bound,
};
const PLAIN = { "“": '"', "”": '"', "‘": "'", "’": "'", "−": "-", "≤": "<=", "≥": ">=", "≠": "!=" };
const SPELT_OUT = new Map([
  ["inf", Infinity],
  ["+inf", Infinity],
  ["-inf", -Infinity],
  ["nan", NaN],
]);
const MOST_LISTED = 8;

/** NaN and the infinities come as text, since JSON has no other way. */
const asNumber = (cell) => SPELT_OUT.get(cell) ?? cell;
const numberIn = (text) => (NUMBER.test(text) ? Number(asNumber(text.toLowerCase())) : null);
const negated = (test) => (row) => !test(row);
const digitsOf = (column) => (column.kind === "value" ? 6 : 4);

class FilterFault extends Error {}

/** A test of a row, and what is wrong with the query, if anything. */
function parseFilter(query, table) {
  if (!query.trim()) return { matches: () => true };
  try {
    const parser = new Parser(
      query.replace(/[“”‘’−≤≥≠]/g, (sign) => PLAIN[sign]),
      table,
    );
    const matches = parser.either();
    if (parser.rest) throw new FilterFault(`Cannot read ${parser.rest}`);
    return { matches };
  } catch (error) {
    if (!(error instanceof FilterFault)) throw error;
    return { matches: () => false, fault: error.message };
  }
}

class Parser {
  at = 0;

  constructor(text, table) {
    Object.assign(this, { text, table });
    this.names = table.columns.flatMap((column) => [column.key, ...column.names]);
  }

  get rest() {
    return this.text.slice(this.at).trim();
  }

  either() {
    const tests = [this.#both()];
    while (this.#take(OR)) tests.push(this.#both());
    return (row) => tests.some((test) => test(row));
  }

  #both() {
    const tests = [this.#single()];
    while (this.rest && !new RegExp(`^(?:\\)|${OR})`, "i").test(this.rest)) {
      const afterComma = this.#take(",");
      this.#take(AND);
      tests.push(this.#single(afterComma));
    }
    return (row) => tests.every((test) => test(row));
  }

  #single(afterComma) {
    if (this.#take(NOT)) return negated(this.#single());
    if (this.#take("\\(")) {
      const test = this.either();
      this.#require("\\)", "A ( is not closed.");
      return test;
    }
    const name = this.#oneOf(this.names);
    if (name) return this.#about(this.#columnNamed(name), name);
    const word = this.#word(WORD);
    const sign = this.#take(SIGN);
    if (sign) return this.#between(word, sign[0]);
    if (afterComma)
      throw new FilterFault(`For one of several values, write NAME in [..., ${word}].`);
    return (row) => (row.text ??= searchable(row)).includes(word.toLowerCase());
  }

  #about(column, name) {
    const sign = this.#take(SIGN);
    if (sign) return this.#comparison(column, sign[0], this.#operand(column, WORD));
    const among = this.#take(`(not\\s+)?in${END}`);
    if (among) {
      this.#require("[[(]", `After in comes a list, such as ${name} in [1, 2].`);
      const tests = [];
      do tests.push(this.#comparison(column, "=", this.#operand(column, ITEM)));
      while (this.#take(","));
      this.#require("[\\])]", "A list is not closed.");
      return (row) => tests.some((test) => test(row)) !== Boolean(among[1]);
    }
    const texts = this.#texts(column);
    if (texts.length && texts.every((text) => text === "True" || text === "False"))
      return (row) => row.cells[column] === "True";
    throw new FilterFault(`${name} needs a comparison, such as ${name} = 1 or ${name} < 1.`);
  }

  /** Read on from `0.1 <`, to the end of `0.1 < lr` or of `0.1 < lr < 0.2`. */
  #between(low, sign) {
    if (numberIn(low) === null) this.#columnNamed(low);
    const column = this.#columnNamed(this.#oneOf(this.names) ?? this.#word(WORD));
    const flipped = sign.replace(/[<>]/, (end) => (end === "<" ? ">" : "<"));
    const first = this.#comparison(column, flipped, low);
    const again = this.#take(SIGN);
    if (!again) return first;
    const second = this.#comparison(column, again[0], this.#operand(column, WORD));
    return (row) => first(row) && second(row);
  }

  #comparison(column, sign, operand) {
    if (sign === "!=") return negated(this.#comparison(column, "=", operand));
    const cellOf = (row) => asNumber(row.cells[column]);
    const hasNumbers = this.table.rows.some((row) => typeof cellOf(row) === "number");
    const { key } = this.table.columns[column];
    const [number, texts] = [numberIn(operand), this.#texts(column)];
    if (sign in ORDERS) {
      if (number === null) throw new FilterFault(`${operand} is not a number.`);
      if (!hasNumbers && texts.length)
        throw new FilterFault(`${key} holds no numbers, so it takes = or !=.`);
      return (row) => typeof cellOf(row) === "number" && ORDERS[sign](cellOf(row), number);
    }
    const alike = texts.filter((text) => text.toLowerCase() === operand.toLowerCase());
    const wanted = texts.includes(operand) ? [operand] : alike;
    const [, low, high] = operand.match(/^(.*?)\.\.(.*)$/) ?? [];
    if (high !== undefined && !wanted.length) {
      const ends = [this.#comparison(column, ">=", low), this.#comparison(column, "<=", high)];
      return (row) => ends.every((test) => test(row));
    }
    const known = key === "trial.state" ? Object.keys(this.table.looks) : texts;
    const isKnown = wanted.length || known.includes(operand.toLowerCase());
    if (!isKnown && (number === null || (known.length && !hasNumbers))) {
      const listed = [...known].sort().slice(0, MOST_LISTED).join(", ");
      const fault = `No trial has ${operand} there. The values are ${listed}.`;
      throw new FilterFault(known.length ? fault : `${operand} is not a number.`);
    }
    return (row) => wanted.includes(row.cells[column]) || isAbout(cellOf(row), number);
  }

  /** The index of the column that a name stands for, in any letter case unless that is ambiguous. */
  #columnNamed(name) {
    const { columns } = this.table;
    for (const fold of [String, (text) => text.toLowerCase()]) {
      const found = columns.filter((each) =>
        [each.key, ...each.names].map(fold).includes(fold(name)),
      );
      const keys = found.map((each) => each.key).join(" or ");
      if (found.length > 1) throw new FilterFault(`${name} could be ${keys}. Write one of those.`);
      if (found.length) return columns.indexOf(found[0]);
    }
    const known = columns.map((each) => each.names[0]).join(", ");
    throw new FilterFault(`There is no column ${name}. The columns are ${known}.`);
  }

  #operand(column, pattern) {
    const plain = new RegExp(`^${ITEM}$`);
    return (
      this.#oneOf(this.#texts(column).filter((text) => !plain.test(text))) ?? this.#word(pattern)
    );
  }

  #word(pattern) {
    const quoted = this.#take(QUOTED);
    if (quoted) return quoted[1] ?? quoted[2];
    return this.#require(pattern, this.rest ? `Cannot read ${this.rest}` : "It ends too soon.");
  }

  /** Take the longest of `texts` that comes next, so that one with spaces needs no quotes. */
  #oneOf(texts) {
    for (const text of texts.filter(Boolean).sort((one, other) => other.length - one.length)) {
      const found = this.#take(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&") + END);
      if (found) return found[0];
    }
    return null;
  }

  #texts(column) {
    const cells = new Set(this.table.rows.map((row) => asNumber(row.cells[column])));
    return [...cells].filter((cell) => typeof cell === "string");
  }

  #require(pattern, fault) {
    const found = this.#take(pattern);
    if (!found) throw new FilterFault(fault);
    return found[0];
  }

  #take(pattern) {
    const sticky = new RegExp(pattern, "iy");
    sticky.lastIndex = this.text.length - this.text.slice(this.at).trimStart().length;
    const found = sticky.exec(this.text);
    if (found) this.at = sticky.lastIndex;
    return found;
  }
}

/** Whether it is that number, or is shown as that number in a table. */
function isAbout(cell, number) {
  if (typeof cell !== "number" || number === null) return false;
  if (cell === number || Object.is(cell, number)) return true;
  const isFraction = Number.isFinite(cell) && !Number.isInteger(cell);
  return isFraction && [4, 6].some((digits) => Number(cell.toPrecision(digits)) === number);
}

function searchable(row) {
  return [...row.cells.map((cell) => shown(cell, 6)), row.story, row.traceback]
    .join("\n")
    .toLowerCase();
}
