const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);
const [field, show, sort, more] = ["find", "show", "sort", "more"].map(byId);
const everyRow = [...index.ids.keys()];
const PAGE = 100;
const folded = (text) => text.normalize("NFC").trim().toLowerCase();
const counted = (number) => Math.round(number).toLocaleString("en-US");
const codeOf = (column, row) => index.columns[column]?.[1][row] ?? -1;
const textOf = (column, row) => index.columns[column]?.[0][codeOf(column, row)];
const filters = [
  { name: "All", has: () => true },
  ...index.filters.map(([name, column, text]) => ({ name, has: (row) => textOf(column, row) === text })),
];
let most = PAGE;
let foldedIds;

function element(name, properties, ...content) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...content);
  return made;
}

function inside(row) {
  const sentences = index.sentences.filter(([, column]) => textOf(column, row) !== undefined);
  const reasons = [0, 1, 2, 3, 4, 5].map((place) => textOf(`reason ${place}`, row)).filter(Boolean);
  const values = index.values.map((name, at) => [name, textOf(`value ${at}`, row)]).filter(([, text]) => text);
  const said = [
    sentences.map(([ahead, column, after]) => ahead + textOf(column, row) + after).join(""),
    reasons.length ? `What weighs most on the score, against a typical case: ${reasons.join("; ")}.` : textOf("no reason", row),
    values.map(([name, text]) => (name ? `${name}: ${text}` : text)).join(" · "),
  ];
  const image = textOf("image", row);
  const parts = said.filter(Boolean).map((text) => element("p", { dir: "auto" }, text));
  if (image) parts.unshift(element("img", { src: image, alt: "The test image" }));
  return element("tr", { className: "inside" }, element("td", { colSpan: index.heads.length }, ...parts));
}

function line(row) {
  const button = element("button", {}, index.ids[row]);
  const cells = index.heads.slice(1).map((head) => {
    const cell = element("td", {}, textOf(head, row) ?? "–");
    cell.dataset.name = head;
    return cell;
  });
  const first = element("td", {}, button);
  const [image, quote] = [textOf("image", row), index.values.length === 1 && textOf("value 0", row)];
  if (image) first.append(element("img", { src: image, alt: "" }));
  if (quote) first.append(element("q", { dir: "auto" }, quote));
  const made = element("tr", { className: "case" }, first, ...cells);
  button.setAttribute("aria-expanded", false);
  made.addEventListener("click", () => {
    const isOpen = button.getAttribute("aria-expanded") === "true";
    button.setAttribute("aria-expanded", !isOpen);
    if (isOpen) made.nextSibling.remove();
    else made.after(inside(row));
  });
  return made;
}

function sorted(rows) {
  const [, column, way] = index.sorts[sort.selectedIndex];
  if (column) return rows.sort((a, b) => way * (codeOf(column, a) - codeOf(column, b)));
  const { compare } = new Intl.Collator("en", { numeric: true });
  return way ? rows.sort((a, b) => compare(index.ids[a], index.ids[b])) : rows;
}

// The rows that have this id, or else those whose id contains it. Only the former are its case.
function matching(typed) {
  if (!typed) return { hits: everyRow };
  const same = everyRow.filter((row) => index.ids[row] === typed);
  if (same.length) return { hits: same, isExact: true };
  foldedIds ??= index.ids.map(folded);
  const asked = folded(typed);
  const isExact = foldedIds.includes(asked);
  const hits = everyRow.filter((row) => (isExact ? foldedIds[row] === asked : foldedIds[row].includes(asked)));
  return { hits, isExact };
}

function draw() {
  const typed = field.value.trim();
  const filter = filters[show.selectedIndex];
  const { hits, isExact } = matching(typed);
  const rows = sorted(hits.filter(filter.has));
  const lines = rows.slice(0, most).map(line);
  byId("cases").querySelector("tbody").replaceChildren(...lines);
  if (isExact && lines.length === 1) lines[0].click();
  more.hidden = rows.length <= most;
  const said = typed && !isExact ? [byId("cases").dataset.none] : [];
  if (hits.length) {
    if (said.length) said.push(`Those below only contain “${typed}”.`);
    said.push(`${counted(lines.length)} of ${counted(rows.length)} rows. Filter: ${filter.name}. Sort: ${sort.value}.`);
    if (isExact) said.push(`Looked up: ${typed}.`);
    if (typed && hits.length > rows.length) said.push(`The filter hides ${counted(hits.length - rows.length)} more.`);
  }
  byId("found").textContent = said.join(" ");
}

function listFilters() {
  const chosen = Math.max(show.selectedIndex, 0);
  const count = (filter) => (filter.count ??= everyRow.reduce((sum, row) => sum + filter.has(row), 0));
  show.replaceChildren(...filters.map((own) => element("option", {}, `${own.name} (${counted(count(own))})`)));
  show.selectedIndex = chosen;
}

function drawAnew() {
  most = PAGE;
  draw();
}

for (const control of [field, show, sort]) control.addEventListener("input", drawAnew);
more.addEventListener("click", () => {
  most += 4 * PAGE;
  draw();
});
field.closest(".controls").hidden = false;
listFilters();
draw();
