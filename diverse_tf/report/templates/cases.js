const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);
const [choices, find, words, sort, more] = ["choices", "find", "words", "sort", "more"].map(byId);
const table = byId("cases").querySelector("table");
const everyRow = [...index.ids.keys()];
const PAGE = 100;
const folded = (text) => text.normalize("NFC").trim().toLowerCase();
const counted = (number) => number.toLocaleString("en-US");
const columns = new Map(Object.entries(index.columns).map(([name, packed]) => [name, unpacked(...packed)]));
const codeOf = (column, row) => columns.get(column)?.codes[row] ?? -1;
const textOf = (column, row) => columns.get(column)?.texts[codeOf(column, row)];
const quotesOf = (row) => index.quoted.map((column) => textOf(column, row)).filter(Boolean);
const filters = [];
let most = PAGE;
let listed, foldedIds, foldedQuotes;

// Each row has `width` digits in base 64. They count the texts from 1, and 0 is for none.
function unpacked(texts, digits, width) {
  const DIGITS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_";
  const codes = new Int32Array(digits.length / width);
  for (let at = 0; at < digits.length; at++) {
    const row = Math.floor(at / width);
    codes[row] = DIGITS.length * codes[row] + DIGITS.indexOf(digits[at]);
  }
  return { texts, codes: codes.map((code) => code - 1) };
}

function element(name, properties, ...content) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...content);
  return made;
}

// An option is [value, label, further values that it includes]. The select's first one is "All".
function addFilter(name, options, valueOf) {
  const select = choices.elements[name];
  select.append(new Option("All"), ...options.map(([value, label]) => new Option(label, value)));
  const values = options.map(([value, , includes = []]) => new Set([value, ...includes]));
  const has = (row) => values[select.selectedIndex - 1].has(valueOf(row));
  filters.push({ select, options, values, valueOf, has });
}

// Each option says how many rows it would leave, together with the other filters.
function countOptions({ select, options, values, valueOf }, rows) {
  const tally = new Map();
  for (const value of rows.map(valueOf)) tally.set(value, (tally.get(value) ?? 0) + 1);
  options.forEach(([, label], at) => {
    const count = [...values[at]].reduce((sum, value) => sum + (tally.get(value) ?? 0), 0);
    select.options[at + 1].text = `${label} (${counted(count)})`;
  });
}

function wide(className, ...content) {
  return element("tr", { className }, element("td", { colSpan: 1 + index.shown.length }, ...content));
}

function inside(row) {
  // A sentence's parts are words and columns in turn.
  const worded = (sentences) =>
    sentences
      .map((parts) => parts.map((part, at) => (at % 2 ? textOf(part, row) : part)))
      .filter((parts) => !parts.includes(undefined))
      .map((parts) => parts.join(""))
      .join(" ");
  const reasons = [0, 1, 2, 3, 4, 5].map((place) => textOf(`reason ${place}`, row)).filter(Boolean);
  const values = index.values.map(([column, name]) => [name, textOf(column, row)]).filter(([, text]) => text);
  const image = textOf("image", row);
  const said = [
    ...index.paragraphs.map(worded),
    reasons.length
      ? `What weighs most on the ${index.scoreWord} compared with a typical case, by a quick estimate: ${reasons.join("; ")}.`
      : textOf("no reason", row),
    values.map(([name, text]) => `${name}: ${text}`).join(" · "),
    columns.has("image") && !image && "This page has no picture of this case.",
  ];
  const parts = said.filter(Boolean).map((text) => element("p", { dir: "auto" }, text));
  if (image) parts.unshift(element("img", { src: image, alt: "The test image" }));
  return wide("inside", ...parts);
}

function line(row) {
  const button = element("button", { ariaExpanded: "false" }, index.ids[row]);
  const first = element("td", {}, button);
  const image = textOf("image", row);
  if (image) first.append(element("img", { src: image, alt: "" }));
  else if (columns.has("image")) first.append(element("small", {}, "no picture"));
  const cells = index.shown.map(([column, head]) => {
    const cell = element("td", {}, textOf(column, row) ?? "–");
    cell.dataset.name = head;
    return cell;
  });
  const figures = element("tr", { className: "case" }, first, ...cells);
  const quotes = quotesOf(row).map((text) => wide("quote", element("q", { dir: "auto" }, text)));
  const body = element("tbody", {}, figures, ...quotes);
  figures.addEventListener("click", () => {
    const isOpen = button.ariaExpanded === "true";
    button.ariaExpanded = !isOpen;
    if (isOpen) body.lastChild.remove();
    else body.append(inside(row));
  });
  return body;
}

function sorted(rows) {
  const [, , column, direction] = index.sorts[sort.selectedIndex];
  if (column) return rows.toSorted((a, b) => direction * (codeOf(column, a) - codeOf(column, b)));
  const { compare } = new Intl.Collator("en", { numeric: true });
  return direction ? rows.toSorted((a, b) => compare(index.ids[a], index.ids[b])) : rows;
}

// The rows that have this id, or else those whose id contains it. Only the former are its case.
function withId(typed) {
  if (!typed) return { rows: everyRow };
  const asked = folded(typed);
  foldedIds ??= index.ids.map(folded);
  for (const isSame of [(row) => index.ids[row] === typed, (row) => foldedIds[row] === asked]) {
    const rows = everyRow.filter(isSame);
    if (rows.length) return { rows, isExact: true, said: `Looked up: ${typed}.` };
  }
  const rows = everyRow.filter((row) => foldedIds[row].includes(asked));
  const inPlace = rows.length ? ` Those below only contain “${typed}”.` : "";
  return { rows, said: byId("cases").dataset.none + inPlace };
}

// The rows whose text has all these words, or else all as parts of words. Some scripts have no spaces.
function withWords(among, typed) {
  if (!typed) return { rows: among };
  foldedQuotes ??= everyRow.map((row) => folded(quotesOf(row).join("\n")));
  const asked = folded(typed).split(/\s+/);
  const inPart = among.filter((row) => asked.every((word) => foldedQuotes[row].includes(word)));
  const letter = "[\\p{L}\\p{M}\\p{N}]";
  const patterns = asked
    .map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"))
    .map((word) => new RegExp(`(?<!${letter})${word}(?!${letter})`, "u"));
  const whole = inPart.filter((row) => patterns.every((pattern) => pattern.test(foldedQuotes[row])));
  if (whole.length) return { rows: whole, said: `With the words “${typed}”.` };
  const said = inPart.length ? `With “${typed}” only inside longer words.` : `No text has “${typed}”.`;
  return { rows: inPart, said };
}

function draw() {
  const byIds = withId(find.value.trim());
  const byWords = withWords(byIds.rows, words?.value.trim());
  const hits = byWords.rows;
  const active = filters.filter(({ select }) => select.selectedIndex > 0);
  const passing = (own) => hits.filter((row) => active.every((filter) => filter === own || filter.has(row)));
  for (const filter of filters) countOptions(filter, passing(filter));
  listed = sorted(passing());
  const lines = listed.slice(0, most).map(line);
  table.replaceChildren(table.tHead, ...lines);
  if (byIds.isExact && lines.length === 1) lines[0].firstChild.click();
  more.hidden = listed.length <= most;
  byId("download-cases").disabled = !listed.length;
  const said = [byIds.said, byWords.said];
  if (hits.length) {
    const named = active.map(({ select, options }) => `${select.previousElementSibling.textContent}: ${options[select.selectedIndex - 1][1]}.`);
    const part = lines.length < listed.length ? `The first ${counted(lines.length)} of ` : "";
    said.push(`${part}${counted(listed.length)} ${listed.length === 1 ? "case" : "cases"}.`, ...named);
    said.push(`${sort.selectedOptions[0].text}.`);
    if (hits !== everyRow && hits.length > listed.length) said.push(`The filters hide ${counted(hits.length - listed.length)} more.`);
  }
  byId("found").textContent = said.filter(Boolean).join(" ");
}

function drawAnew() {
  most = PAGE;
  draw();
  table.parentElement.scrollTop = 0;
}

// A spreadsheet would run a text that starts with one of these signs.
function csvCell(text) {
  const isFormula = /^\s*[=+\-@]|^[\t\r]/.test(text) && !/^-[\d.]+(e[+-]\d+)?$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function download(rows, fileName) {
  const cell = (column, row) => {
    const text = textOf(column, row) ?? "";
    return index.numbers.includes(column) ? text.replaceAll(",", "") : text;
  };
  const lines = [
    [index.idHead, ...index.downloaded.map(([, head]) => head)],
    ...rows.map((row) => [index.ids[row], ...index.downloaded.map(([column]) => cell(column, row))]),
  ];
  const text = lines.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  element("a", { href, download: fileName }).click();
}

for (const [name, options] of Object.entries(index.filters)) {
  addFilter(name, options, (row) => textOf(`filter ${name}`, row));
}
choices.addEventListener("input", drawAnew);
choices.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => {
  choices.reset();
  drawAnew();
});
byId("download-cases").addEventListener("click", () => download(listed, "cases.csv"));
more.addEventListener("click", () => {
  most += 4 * PAGE;
  draw();
});
choices.hidden = false;
draw();
