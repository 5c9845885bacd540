const [referring, way, limit, isSigned] = ["referring", "way", "limit", "sign-referral"].map(byId);
const { ways, limits, rows: testRows } = index.referral;
const share = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
let level, wayColumn, unsigned;
const isReferred = (row) => Number(textOf(wayColumn, row)) <= level;

// The figures are known only at some limits, so say when another one stands in for what was typed.
function changedLimit() {
  const [typed, used] = [limit.valueAsNumber, limits[level]];
  if (typed === used) return "";
  if (Number.isNaN(typed)) return `The field holds no number, so ${used}% is used.`;
  const why = typed < 0 || typed > limits.at(-1) ? `is from 0% to ${limits.at(-1)}%` : "goes in steps of 0.5%";
  return `Your ${typed}% was changed to ${used}%, since the limit ${why}.`;
}

function described() {
  const { counts, rule, cutOffs } = ways[way.value];
  const count = counts[level];
  const chosen = `At most ${limits[level]}% of the cases go to a person: ${way.selectedOptions[0].text.toLowerCase()}.`;
  if (!count) return `${chosen} At that limit, none of the test rows does.`;
  const among = `${counted(count)} of the ${counted(testRows)} test rows (${share(count, testRows)})`;
  return `${chosen} A case goes to that person if ${rule.join(cutOffs[level])}. That is ${among}.`;
}

function sign() {
  const signed = byId("signed-referral");
  byId("example").hidden = isSigned.checked;
  unsigned ??= signed.textContent;
  signed.textContent = isSigned.checked ? `This referral is part of what is signed. ${described()}` : unsigned;
}

function refer() {
  level = Math.max(limits.findLastIndex((own) => own <= limit.valueAsNumber), 0);
  wayColumn = `referred ${way.value}`;
  const { counts, caught } = ways[way.value];
  const held = everyRow.filter(isReferred).length;
  const lacking = counts[level] > held ? ` This page and its download hold ${counted(held)} of them.` : "";
  byId("limit-changed").textContent = changedLimit();
  byId("referred").textContent = described() + lacking;
  byId("referral").querySelectorAll("[data-total]").forEach((own, at) => {
    const [total, part] = [Number(own.dataset.total), caught[at][level]];
    own.cells[1].textContent = `${counted(part)} (${share(part, total)})`;
    own.cells[2].textContent = counted(total - part);
  });
  drawAnew();
}

addFilter("referred", [["yes", "Goes to a person"], ["no", "Stays with the model"]], (row) => (isReferred(row) ? "yes" : "no"));
referring.addEventListener("input", () => {
  refer();
  // The first figures are only an example. Once a control or a link has set them, they are chosen.
  isSigned.checked = true;
  sign();
});
referring.addEventListener("submit", (event) => event.preventDefault());
limit.addEventListener("change", () => (limit.value = limits[level]));
isSigned.addEventListener("input", sign);
byId("download").addEventListener("click", () => download(everyRow.filter(isReferred), "referred.csv"));
byId("referral-control").hidden = false;
refer();
