const [way, limit] = ["way", "limit"].map(byId);
const referred = { name: "Referred" };
const share = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

function refer() {
  const level = Math.min(Math.max(Math.floor(2 * Number(limit.value)) || 0, 0), 100);
  const { counts, ends, caught, limits } = index.referral.ways[way.selectedIndex];
  const column = `referred ${way.selectedIndex}`;
  referred.has = (row) => Number(textOf(column, row)) <= level;
  referred.count = everyRow.filter(referred.has).length;
  const count = counts[level];
  const rule = limits
    ? `${way.selectedIndex === 1 ? "share of the models against" : "chance of change"} is ${share(limits[level], 1)} or more`
    : `score is from ${ends[0][level]} to ${ends[1][level]}`;
  const lacking = count > referred.count ? ` This page and its list hold ${counted(referred.count)} of them.` : "";
  byId("referred").textContent = count
    ? `${way.value}: ${counted(count)} cases (${share(count, index.referral.rows)}) are referred, whose ${rule}.${lacking}`
    : "No case is referred.";
  byId("referral").querySelectorAll("[data-total]").forEach((own, at) => {
    const [total, part] = [Number(own.dataset.total), Math.round(caught[at][level])];
    own.cells[1].textContent = `${counted(part)} (${share(part, total)})`;
    own.cells[2].textContent = counted(total - part);
  });
  listFilters();
  drawAnew();
}

// A spreadsheet would run a text that starts with one of these signs.
function csvCell(text) {
  const isFormula = /^\s*[=+\-@]|^[\t\r]/.test(text) && !/^-?[\d.,]+$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

byId("download").addEventListener("click", () => {
  const cells = (row) => [index.ids[row], ...index.heads.slice(1).map((head) => textOf(head, row) ?? "")];
  const lines = [index.heads, ...everyRow.filter(referred.has).map(cells)];
  const text = lines.map((own) => `${own.map(csvCell).join(",")}\r\n`).join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  element("a", { href, download: "referred.csv" }).click();
});
byId("list").addEventListener("click", () => {
  show.selectedIndex = filters.indexOf(referred);
  field.value = "";
  drawAnew();
  byId("cases").scrollIntoView();
});
for (const control of [way, limit]) control.addEventListener("input", refer);
filters.push(referred);
byId("referral").hidden = false;
refer();
