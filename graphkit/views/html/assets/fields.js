// A field for each size, and the message that says which sizes the figures are for.

const MOST_OPEN_FIELDS = 12; // The others are folded away.
const sizeInputs = new Map();

function sizeField({ name, meaning }) {
  const oninput = ({ target }) => choose({ typed: new Map(view.typed).set(name, target.value) }, `size ${name}`);
  const attributes = { name, inputmode: "numeric", autocomplete: "off", "aria-describedby": "size-status", oninput };
  sizeInputs.set(name, element("input", attributes));
  const note = element("small", { title: meaning }, keepStart(meaning, 120));
  return element("label", {}, element("b", {}, name), sizeInputs.get(name), note);
}

function setUpFields() {
  const fields = data.sizes.map(sizeField);
  const rest = fields.splice(MOST_OPEN_FIELDS);
  byId("sizes").hidden = !fields.length;
  byId("fields").append(...fields);
  if (!rest.length) return;
  const title = element("summary", {}, counted(rest.length, "more size"));
  byId("fields").after(element("details", {}, title, element("div", { class: "fields" }, ...rest)));
}

// Takes the typed sizes for all figures, unless they have a problem.
function applySizes(typed) {
  if (!data.sizes.length) return;
  const { sizes, problems } = readSizes(typed);
  if (!problems.length && sizesInWords(sizes) !== sizesInWords(figures.sizes)) figures = new Figures(sizes);
  for (const [name, input] of sizeInputs) {
    const text = typed.get(name) ?? String(figures.sizes.get(name));
    if (input.value !== text) input.value = text;
    input.setAttribute(
      "aria-invalid",
      problems.some((problem) => problem.name === name),
    );
  }
  const used = keepStart(sizesInWords(figures.sizes), 400);
  const sentences = problems.length ? problems.map(({ text }) => text) : doubtsAbout(sizes);
  byId("size-status").classList.toggle("problem", sentences.length > 0);
  sentences.push(problems.length ? `The figures are still for ${used}.` : `The figures are for ${used}.`);
  if (data.sizes.some(({ fromData }) => fromData))
    sentences.push("Sizes that depend on data are assumed, not observed.");
  byId("size-status").textContent = sentences.join(" ");
  byId("stale").hidden = !problems.length;
}
