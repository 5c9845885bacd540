// A link may carry values for the controls of its section. The others go back to their defaults.
function follow(link) {
  const form = byId(link.hash.slice(1)).querySelector("form");
  form.reset();
  for (const [name, value] of new URLSearchParams(link.dataset.set)) {
    const control = form.elements[name];
    // A group may itself be called "All", like the first option.
    const option = [...(control?.options ?? [])].findLast((own) => own.value === value);
    if (option) option.selected = true;
    else if (control && !control.options) control.value = value;
    else console.error(`This page has no ${name} of ${value}.`);
  }
  form.dispatchEvent(new Event("input"));
}

document.addEventListener("click", ({ target }) => {
  const link = target.closest("a[data-set]");
  if (link) follow(link);
});
