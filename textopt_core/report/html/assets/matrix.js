// Draws the matrix a page of rows at a time, so that its size does not slow the page.

const PAGE_ROWS = 25;
const [lowest, highest] = matrix.range;
const columns = family
  .filter(({ id }) => id in matrix.scores)
  .map(({ id, isAncestor }) => {
    const [indexes, scores] = matrix.scores[id];
    return { id, isAncestor, scores: new Map(indexes.map((index, n) => [index, scores[n]])) };
  })
  .sort((a, b) => Boolean(roleOf(b.id)) - Boolean(roleOf(a.id)) || a.id - b.id);
const view = { columns: [], indexes: [], first: 0 };
const brief = new Intl.NumberFormat("en", { maximumSignificantDigits: 2, notation: "compact" });

function swatch(tag, score, attributes = {}) {
  if (typeof score === "string") return element(tag, { ...attributes, class: `swatch ${score}` }, STATUSES[score].sign);
  const share = highest > lowest ? (score - lowest) / (highest - lowest) : 0.5;
  const made = element(tag, { ...attributes, class: `swatch ${share < 0.5 ? "low" : "high"}` }, brief.format(score));
  made.style.setProperty("--strength", `${Math.round(Math.abs(share - 0.5) * 200)}%`);
  return made;
}

function drawCell({ id, scores }, index) {
  if (!scores.has(index)) return element("td", { class: "not-run" });
  const score = scores.get(index);
  const title = `${nameOf(id)}: ${STATUSES[score]?.meaning ?? score}`;
  return element("td", {}, swatch("button", score, { title, "data-candidate": id, "data-row": index }));
}

function drawRow(index) {
  const [, number, input] = matrix.rows[index];
  const label = element("div", { title: input.slice(0, 500) }, element("i", {}, number), input.slice(0, 200));
  return element("tr", {}, element("th", { scope: "row" }, label), ...view.columns.map((column) => drawCell(column, index)));
}

function drawHeading({ id, isAncestor }) {
  const link = element("a", { href: `#candidate-${id}` }, element("small", {}, roleOf(id)), `#${id}`);
  return element("th", { scope: "col", class: isAncestor ? "ancestor" : "" }, link);
}

function drawPage(first) {
  const page = view.indexes.slice(first, first + PAGE_ROWS);
  view.first = first;
  byId("grid").style.setProperty("--columns", view.columns.length);
  byId("grid").replaceChildren(
    element("thead", {}, element("tr", {}, element("th", {}, "Row"), ...view.columns.map(drawHeading))),
    element("tbody", {}, ...page.map(drawRow)),
  );
  byId("shown").textContent = page.length ? `${first + 1}–${first + page.length} of ${view.indexes.length}` : "No rows";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE_ROWS >= view.indexes.length;
}

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const ORDERS = {
  given: () => 0,
  hardest: mean,
  disputed: (scores) => mean(scores) ** 2 - mean(scores.map((score) => score ** 2)),
};

function sortKey(index) {
  const cells = view.columns.map(({ scores }) => scores.get(index));
  const scores = cells.map((score) => (score === "failed" ? lowest : score)).filter(Number.isFinite);
  const key = ORDERS[byId("order").value](scores);
  return Number.isNaN(key) ? Number.MAX_VALUE : key;
}

function selectCells() {
  const [split, sought] = [chosen("split"), byId("find").value.toLowerCase()];
  const inSplit = [...matrix.rows.keys()].filter((index) => matrix.rows[index][0] === split);
  const found = inSplit.filter((index) => matrix.rows[index].slice(2).some((text) => text?.toLowerCase().includes(sought)));
  view.columns = columns.filter(
    ({ isAncestor, scores }) => (isAncestor || byId("columns").value === "all") && inSplit.some((index) => scores.has(index)),
  );
  const keys = new Map(found.map((index) => [index, sortKey(index)]));
  view.indexes = found.sort((a, b) => keys.get(a) - keys.get(b));
  drawPage(0);
}

byId("key").append(
  element("span", {}, swatch("span", lowest), "lowest"),
  element("span", {}, swatch("span", highest), "highest"),
  element("span", {}, swatch("span", "failed"), "failed"),
  element("span", {}, swatch("span", "unscored"), "unmeasured"),
  element("span", {}, element("span", { class: "swatch not-run" }), "not run"),
);
byId("matrix-controls").addEventListener("input", selectCells);
byId("previous").addEventListener("click", () => drawPage(view.first - PAGE_ROWS));
byId("next").addEventListener("click", () => drawPage(view.first + PAGE_ROWS));
selectCells();
