"use strict";

const PAGE_ROWS = 25;
const ORDERINGS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
const collator = new Intl.Collator("en", { numeric: true });

function toNumber(text) {
  return text.trim() === "" ? NaN : Number(text.replace("inf", "Infinity"));
}

// The test that a column's filter stands for, or null if it can't be read.
function columnTest(typed, column) {
  const [, operator = "=", operand] = typed.trim().toLowerCase().match(/^(<=|>=|!=|<|>|=)?\s*(.*)$/s);
  if (operand === "") return () => true;
  const alternatives = operand.split(",").map((part) => part.trim()).filter(Boolean);
  let equals;
  if (column.numeric) {
    const numbers = alternatives.map(toNumber);
    if (numbers.some(Number.isNaN)) return null;
    if (operator in ORDERINGS) {
      return numbers.length === 1 ? (cell) => ORDERINGS[operator](toNumber(cell), numbers[0]) : null;
    }
    equals = (cell) => numbers.includes(toNumber(cell));
  } else {
    // A whole value matches only itself, so that "relu" leaves out leaky_relu. Anything else is a part of a value.
    const text = operator in ORDERINGS ? typed.trim().toLowerCase() : operand;
    const whole = alternatives.every((part) => column.values.has(part)) ? alternatives : [];
    if (column.values.has(text)) equals = (cell) => cell.toLowerCase() === text;
    else if (whole.length) equals = (cell) => whole.includes(cell.toLowerCase());
    else equals = (cell) => cell.toLowerCase().includes(text);
  }
  return operator === "!=" ? (cell) => !equals(cell) : equals;
}

// Blanks go last in either direction.
function comparison(column, direction) {
  const compare = column.numeric ? (a, b) => toNumber(a) - toNumber(b) : collator.compare;
  return ({ [column.index]: a }, { [column.index]: b }) =>
    a === "" || b === "" ? (a === "") - (b === "") : direction * compare(a, b);
}

function setUpTable(root) {
  const part = (selector) => root.querySelector(selector);
  const rows = JSON.parse(part("script").textContent);
  const columns = [...root.querySelectorAll("th")].map((heading, index) => ({
    heading,
    index,
    numeric: heading.className === "number",
    input: heading.querySelector("input"),
    values: new Set(rows.map((row) => row[index].toLowerCase())),
  }));
  let matching = rows;
  let first = 0;

  function draw() {
    const page = matching.slice(first, first + PAGE_ROWS);
    const body = part("tbody");
    body.replaceChildren();
    for (const row of page) {
      const line = body.insertRow();
      for (const { heading, index } of columns) {
        Object.assign(line.insertCell(), { textContent: row[index], className: heading.className });
      }
    }
    const range = page.length ? `${first + 1} to ${first + page.length} of ${matching.length}` : "No rows";
    part(".count").textContent = matching.length < rows.length ? `${range} (${rows.length} in all)` : range;
    part(".previous").disabled = first === 0;
    part(".next").disabled = first + PAGE_ROWS >= matching.length;
  }

  function filter() {
    const words = part(".search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const tests = columns.map((column) => {
      const test = columnTest(column.input.value, column);
      column.input.ariaInvalid = String(test === null);
      return test ?? (() => false);
    });
    matching = rows.filter(
      (row) =>
        tests.every((test, index) => test(row[index])) &&
        words.every((word) => row.some((cell) => cell.toLowerCase().includes(word))),
    );
    first = 0;
    draw();
  }

  function sortBy(column) {
    const ascending = column.heading.ariaSort !== "ascending";
    for (const { heading } of columns) heading.ariaSort = null;
    column.heading.ariaSort = ascending ? "ascending" : "descending";
    rows.sort(comparison(column, ascending ? 1 : -1));
    filter();
  }

  function turn(pages) {
    first += pages * PAGE_ROWS;
    draw();
  }

  root.addEventListener("input", filter);
  for (const column of columns) column.heading.querySelector("button").addEventListener("click", () => sortBy(column));
  part(".previous").addEventListener("click", () => turn(-1));
  part(".next").addEventListener("click", () => turn(1));
  filter();
}

document.querySelectorAll(".data").forEach(setUpTable);
