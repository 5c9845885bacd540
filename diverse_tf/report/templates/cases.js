const section = document.getElementById("cases");
const list = section.querySelector(".rows");
const field = document.getElementById("find");
const said = document.getElementById("found");
const written = [...list.children];
const heads = [...section.querySelectorAll(".heads span")].map((head) => head.textContent);
const MOST_FOUND = 50;
const folded = (text) => text.normalize("NFC").trim().toLowerCase();
let index, ids;

function element(name, ...content) {
  const made = document.createElement(name);
  made.append(...content);
  return made;
}

function fromIndex(row) {
  const cells = [index.ids[row], ...index.columns.map(([texts, codes]) => texts[codes[row]])];
  const summary = element("summary", ...cells.map((cell) => element("span", cell)));
  const facts = cells.map((cell, column) => `${heads[column]}: ${cell}.`).join(" ");
  const inside = element("div", element("p", facts), element("p", section.dataset.more));
  const made = element("details", summary, inside);
  made.className = "case looked-up";
  return made;
}

function find() {
  const asked = folded(field.value);
  index ??= JSON.parse(document.getElementById("index").textContent);
  ids ??= [...written.map((row) => row.querySelector("span").textContent), ...index.ids].map(folded);
  const exact = ids.includes(asked);
  const matches = (id) => (exact ? id === asked : id.includes(asked));
  const hits = asked ? [...ids.keys()].filter((place) => matches(ids[place])) : [];
  const shown = hits.slice(0, MOST_FOUND).map((place) => written[place] ?? fromIndex(place - written.length));
  list.replaceChildren(...(asked ? shown : sorted()));
  if (shown.length === 1) shown[0].open = true;
  section.classList.toggle("finding", Boolean(asked));
  const cut = hits.length > shown.length ? ` These are the first ${shown.length}.` : "";
  said.textContent = !asked ? "" : hits.length ? `${hits.length} found.${cut}` : section.dataset.none;
}

// The style sheet sorts what is seen. This makes the keyboard follow it.
function sorted() {
  const rank = (row) => Number(row.style.getPropertyValue(`--s${document.getElementById("sort").value}`));
  return [...written].sort((first, second) => rank(first) - rank(second));
}

field.closest("label").hidden = false;
field.addEventListener("input", find);
document.getElementById("sort").addEventListener("change", () => {
  if (!folded(field.value)) list.replaceChildren(...sorted());
});
