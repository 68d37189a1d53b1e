// The table's filter. It reads the grammar of results/filters.py, and one test holds both.

const TOKEN = /"[^"]*"|'[^']*'|[<>!=]=|(?:[^\s<>=!(),[\]"'&|≤≥≠]|(?<=\d),(?=\d))+|\S/gu;
const NUMBER = /^(?:[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf)|nan)$/i;
const ORDERS = {
  "<=": (cell, bound) => cell <= bound,
  ">=": (cell, bound) => cell >= bound,
  "<": (cell, bound) => cell < bound,
  ">": (cell, bound) => cell > bound,
};
const SIGNS = [...Object.keys(ORDERS), "=", "==", "!="];
const [MOST_WORDS, MOST_LISTED] = [8, 8];
const [MOST_CHARACTERS, MOST_LEVELS] = [10000, 200];

class FilterFault extends Error {}

/** A test of a trial's number, and what is wrong with the query, if anything. */
function parseFilter(query, columns) {
  const parser = new Parser(query.match(TOKEN) ?? [], columns);
  const levels = parser.tokens.filter((token) => /^(\(|not|or)$/i.test(token)).length;
  if (query.length > MOST_CHARACTERS || levels > MOST_LEVELS) {
    const limits = `${MOST_CHARACTERS.toLocaleString("en")} characters, and ${MOST_LEVELS} of (, not and or`;
    return { matches: () => false, fault: `A filter can have ${limits}. For many values, write NAME in [...].` };
  }
  try {
    const matches = parser.tokens.length ? parser.either() : () => true;
    return parser.tokens.length ? parser.refuse() : { matches };
  } catch (error) {
    if (!(error instanceof FilterFault)) throw error;
    return { matches: () => false, fault: error.message };
  }
}

class Parser {
  constructor(tokens, columns) {
    Object.assign(this, { tokens, columns });
    this.names = new Set(columns.flatMap((column) => [column.key, ...column.names]));
  }

  either() {
    const test = this.#both();
    return this.#take("or") ? anyOf(test, this.either()) : test;
  }

  refuse() {
    fail(this.tokens.length ? `Cannot read ${this.tokens.join(" ")}` : "It ends too soon.");
  }

  #both() {
    const tests = [this.#single()];
    while (this.tokens.length && ![")", "or"].includes(this.tokens[0].toLowerCase())) {
      const afterComma = this.#take(",");
      this.#take("and");
      tests.push(this.#single(afterComma));
    }
    return allOf(...tests);
  }

  #single(afterComma) {
    if (this.#take("not")) return negated(this.#single());
    if (this.#take("(")) return this.#closed(this.either(), ")");
    const word = this.#words(this.names);
    let sign = this.#take(...SIGNS);
    if (sign) {
      if (this.names.has(word) || numberIn(word) === null)
        return this.#compared(this.#column(word), sign);
      const column = this.#column(this.#words(this.names));
      const test = testOf(column, sign.replace(/[<>]/, (end) => (end === "<" ? ">" : "<")), word);
      return (sign = this.#take(...SIGNS)) ? allOf(test, this.#compared(column, sign)) : test;
    }
    if (this.#take("in")) return this.#among(this.#column(word));
    if (this.names.has(word)) {
      const column = this.#column(word);
      if (!textsOf(column).has("True")) fail(`${word} needs a comparison, such as ${word} = 1.`);
      return testOf(column, "=", "True");
    }
    if (afterComma) fail(`For one of several values, write NAME in [..., ${word}].`);
    const sought = word.toLowerCase();
    return (row) => this.columns.some(({ cells }) => cells[row]?.toLowerCase?.().includes(sought));
  }

  #compared(column, sign) {
    return testOf(column, sign, this.#words(textsOf(column)));
  }

  #among(column) {
    const tests = this.#take("[") ? [] : this.refuse();
    do {
      // 1,2 came as one token.
      if (/^[^"']/.test(this.tokens[0] ?? ""))
        this.tokens.unshift(...this.tokens.shift().split(/(,)/).filter(Boolean));
      tests.push(this.#compared(column, "="));
    } while (this.#take(","));
    return this.#closed(anyOf(...tests), "]");
  }

  #closed(test, bracket) {
    return this.#take(bracket) ? test : fail(`A bracket is not closed with ${bracket}.`);
  }

  #column(name) {
    const found = this.columns.filter((each) => [each.key, ...each.names].includes(name));
    const keys = found.map((each) => each.key).join(" or ");
    if (found.length > 1) fail(`${name} could be ${keys}. Write one of those.`);
    const known = this.columns.map((each) => each.names[0]).join(", ");
    return found[0] ?? fail(`There is no column ${name}. The columns are ${known}.`);
  }

  /** Take quoted text, or as many words as spell something `known`, or else one word. */
  #words(known) {
    if ([undefined, ...SIGNS, ..."!(),[]\"'&|≤≥≠"].includes(this.tokens[0])) this.refuse();
    let size = MOST_WORDS;
    while (size > 1 && !known.has(this.tokens.slice(0, size).join(" "))) size--;
    const text = this.tokens.splice(0, size).join(" ");
    return /^["']/.test(text) ? text.slice(1, -1) : text;
  }

  #take(...wanted) {
    return wanted.includes(this.tokens[0]?.toLowerCase()) ? this.tokens.shift() : null;
  }
}

function testOf(column, sign, operand) {
  if (sign === "!=") return negated(testOf(column, "=", operand));
  const [{ cells, key }, texts, number] = [column, [...textsOf(column)], numberIn(operand)];
  if (sign in ORDERS) {
    const held = Object.values(cells).map(numberIn);
    if (number === null) fail(`${operand} is not a number.`);
    if (held.length && held.every((x) => x === null))
      fail(`${key} holds no numbers, so it takes = or !=.`);
    return (row) => ORDERS[sign](numberIn(cells[row]) ?? NaN, number);
  }
  const alike = texts.filter((text) => text.toLowerCase() === operand.toLowerCase());
  const [wanted, ends] = [texts.includes(operand) ? [operand] : alike, operand.split("..")];
  if (!wanted.length && ends.length === 2)
    return allOf(testOf(column, ">=", ends[0]), testOf(column, "<=", ends[1]));
  if (!wanted.length && number === null) {
    const listed = texts.sort().slice(0, MOST_LISTED).join(", ");
    if (texts.length) fail(`No trial has ${operand} there. The values are ${listed}.`);
    fail(`${operand} is not a number.`);
  }
  return (row) => wanted.includes(cells[row]) || cells[row] === number;
}

/** The text that a column holds, and any that it could. */
function textsOf({ key, cells }) {
  const texts = Object.values(cells).filter((cell) => typeof cell === "string");
  if (texts.includes("True") || texts.includes("False") || key === "trial.feasible")
    texts.push("True", "False");
  return new Set(key === "trial.state" ? Object.keys(state.data.table.looks) : texts);
}

/** NaN, the infinities and huge integers come as text, since JSON has no other way. */
function numberIn(cell) {
  if (typeof cell !== "string") return cell ?? null;
  return NUMBER.test(cell) ? Number(cell.replace(/inf/i, "Infinity")) : null;
}

function fail(message) {
  throw new FilterFault(message);
}

const negated = (test) => (row) => !test(row);
const allOf = (...tests) => (row) => tests.every((test) => test(row));
const anyOf = (...tests) => (row) => tests.some((test) => test(row));
