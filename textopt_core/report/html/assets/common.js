// The page's scripts are joined into one module, this one first.

const byId = (id) => document.getElementById(id);
const chosen = (name) => document.querySelector(`[name=${name}]:checked`).value;
const run = JSON.parse(byId("run-data").textContent);
const matrix = JSON.parse(byId("matrix-data").textContent);

// Strings among the children become text nodes, so the run's texts are never read as markup.
function element(tag, attributes, ...children) {
  const svg = tag === "path" || tag === "circle";
  const made = svg ? document.createElementNS(byId("branches").namespaceURI, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const roleOf = (id) => (id === 0 ? "seed" : id === run.winner ? run.title : "");
const nameOf = (id) => `#${id} ${roleOf(id)}`.trim();

for (const button of document.querySelectorAll("[data-copy]")) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(run.texts[button.dataset.copy]);
      button.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from pages that are served over plain HTTP.
      const whole = button.closest("article").querySelector("details");
      whole.open = true;
      getSelection().selectAllChildren(whole.querySelector("pre"));
      button.textContent = "Selected: copy it with the keyboard";
    }
    setTimeout(() => (button.textContent = label), 2500);
  });
}
