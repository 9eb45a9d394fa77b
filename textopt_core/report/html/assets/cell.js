// Opens one cell: the row, and each rollout of the candidate on it.

const STATUSES = {
  failed: { sign: "✕", meaning: "failed: the system raised" },
  unscored: { sign: "?", meaning: "unmeasured: the metric gave no score" },
  lost: { sign: "?", meaning: "unmeasured: the provider could not be reached" },
};

async function rolloutsOf(id) {
  const bytes = Uint8Array.from(atob(byId(`rollouts-${id}`).textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const field = (name, text) => (text === null ? [] : [element("h4", {}, name), element("pre", {}, text)]);

function describeRollout([status, score, output, feedback, objectives], index, all) {
  const outcome = STATUSES[status]?.meaning ?? `score ${Number(score)}`;
  const parts = objectives && Object.entries(objectives).map(([name, value]) => `${name}: ${value}`);
  return [
    element("h3", {}, all.length > 1 ? `Sample ${index + 1} of ${all.length}, ${outcome}` : outcome),
    ...field("Output", output),
    ...field("Feedback", feedback),
    ...field("Objectives", parts && parts.join("\n")),
  ];
}

document.addEventListener("click", async ({ target }) => {
  const cell = target.closest("[data-row]");
  if (!cell) return;
  const id = Number(cell.dataset.candidate);
  const [split, number, input, expected] = matrix.rows[cell.dataset.row];
  const rollouts = (await rolloutsOf(id))[cell.dataset.row];
  byId("cell-title").textContent = `Candidate ${nameOf(id)}, ${split} row ${number}`;
  byId("cell-body").replaceChildren(
    ...field("Input", input),
    ...field("Reference answer", expected),
    ...rollouts.flatMap(describeRollout),
  );
  byId("cell").showModal();
});
byId("cell").addEventListener("click", ({ target, currentTarget }) => {
  if (target === currentTarget) currentTarget.close();
});
