// The search tree: a row for each candidate, under its parent, with its score and interval.

const ROW_HEIGHT = 30;
const ROWS_DRAWN = 120; // Of a larger tree, only those around the rows in sight.

function drawTree(view) {
  const rows = [...view.candidates.values()];
  const deepest = Math.max(1, ...rows.map((candidate) => candidate.level));
  const left = (candidate) => 14 + candidate.level * Math.min(18, 140 / deepest);
  const middle = new Map(rows.map((candidate, row) => [candidate.id, (row + 0.5) * ROW_HEIGHT]));
  const x = scale(scoreRange(rows.flatMap((candidate) => [candidate.low, candidate.high])), [4, 96]);

  const lineage = new Set();
  for (let id = view.now.best_id; id; id = view.candidates.get(id)?.parent_id) lineage.add(id);
  const edges = (children) =>
    children
      .filter((child) => middle.has(child.parent_id))
      .map((child) => {
        const parent = view.candidates.get(child.parent_id);
        return `M${left(parent)},${middle.get(parent.id) + 5}V${middle.get(child.id)}H${Math.max(left(child) - 5, left(parent))}`;
      })
      .join("");

  const row = (candidate) =>
    h(
      `button.node.${roleOf(view, candidate)}.${candidate.fate}`,
      {
        "data-focus": candidate.id,
        "aria-pressed": String(candidate.id === view.selected),
        title: `${candidate.name} (${shortId(candidate.id)})`,
        style: { top: `${middle.get(candidate.id) - ROW_HEIGHT / 2}px`, paddingLeft: `${left(candidate) - 5}px` },
        onclick: () => select(candidate.id),
      },
      h(`i.dot.${roleOf(view, candidate)}.${candidate.tasks < view.run.summary.tasks.validation ? "partial" : ""}`),
      h("span.name", candidate.name),
      h("span.state", stateOf(view, candidate)),
      h("span.whisker", candidate.score !== null && [
        h("i", { style: { left: `${x(candidate.low)}%`, right: `${100 - x(candidate.high)}%` } }),
        h("b", { style: { left: `${x(candidate.score)}%` } }),
      ]),
      h("span.score", candidate.score === null ? "" : score(candidate.score)),
    );

  const before = byId("tree").querySelector(".nodes");
  const scrolled = before?.scrollTop;
  const drawn = h("div");
  const nodes = h(
    "div.nodes",
    { "data-selected": view.selected },
    drawn,
    s(
      "svg",
      { height: rows.length * ROW_HEIGHT, width: 170, "aria-hidden": "true" },
      s("path", { d: edges(rows) }),
      s("path.lineage", { d: edges(rows.filter((candidate) => lineage.has(candidate.id))) }),
    ),
  );
  fill(byId("tree"), titled("Search tree", note(`validation ${METRICS[view.run.summary.metric]} and 95% interval`)), nodes);

  // The tree stays where the reader left it, unless another candidate is selected out of sight.
  const centred = middle.get(view.selected) - nodes.clientHeight / 2;
  const stays = before?.dataset.selected === view.selected || Math.abs(centred - scrolled) < nodes.clientHeight / 2;
  nodes.scrollTop = stays ? scrolled : centred;

  let first;
  nodes.onscroll = () => {
    const third = ROWS_DRAWN / 3;
    const wanted = (Math.floor(nodes.scrollTop / ROW_HEIGHT / third) - 1) * third;
    if (first === Math.max(0, wanted)) return;
    first = Math.max(0, wanted);
    fill(drawn, rows.slice(first, first + ROWS_DRAWN).map(row));
  };
  nodes.onscroll();
}
