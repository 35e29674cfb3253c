// The candidate-by-task grid. A cell is the mean of a candidate's episodes on a task. Among repeats,
// one without a grade counts as 0, or as the lowest score if that is less.

// The episodes that had been counted by the moment in view, by task. The race meets the
// validation tasks in order, pass after pass, so a candidate's count says which those were.
function countedEpisodes(view, candidate) {
  const { tasks, summary } = view.run;
  const position = new Map(tasks.validation.map((task, number) => [task.id, number]));
  const isCounted = ({ task_id, repeat, part }) =>
    part === "test"
      ? repeat === 0 && (candidate.test !== null || summary.method === "evaluate")
      : part === "validation" && repeat * summary.tasks.validation + position.get(task_id) < candidate.episodes;
  return Map.groupBy(view.details.get(candidate.id).episodes.filter(isCounted), (episode) => episode.task_id);
}

function drawGrid(view) {
  const rank = (candidate) => (candidate.id === view.now.best_id ? Infinity : candidate.estimate ?? -Infinity);
  const rows = [...view.candidates.values()]
    .filter((candidate) => view.details.has(candidate.id))
    .sort((a, b) => rank(b) - rank(a) || 0)
    .map((candidate) => ({ candidate, episodes: countedEpisodes(view, candidate) }))
    .filter(({ episodes }) => episodes.size);
  byId("grid").hidden = !rows.length;

  const splits = ["validation", "test"]
    .map((split) => [split, view.run.tasks[split]])
    .filter(([, tasks]) => rows.some(({ episodes }) => tasks.some((task) => episodes.has(task.id))));
  const columns = splits.reduce((count, [, tasks]) => count + tasks.length, 0);
  const cellWidth = Math.max(2, Math.min(28, (view.width - 270) / columns));
  const scored = [...view.details.values()].flatMap(({ episodes }) => episodes.filter((e) => e.outcome === "scored"));
  const range = scoreRange(scored.map((episode) => episode.score));
  const shade = scale(range, [0, 100]);

  const cell = (candidate, task, episodes, place) => {
    const mean = episodes.reduce((sum, e) => sum + (e.outcome === "scored" ? e.score : Math.min(0, range[0])), 0) / episodes.length;
    const faulty = episodes.every((episode) => episode.outcome !== "scored");
    const strength = Math.max(0, Math.min(100, shade(mean))).toFixed();
    const style = faulty ? {} : { fill: `color-mix(in oklab, var(--accent) ${strength}%, var(--lowest))` };
    return s(`rect.${faulty ? "faulty" : ""}`, {
      ...place,
      style,
      onclick: () => openTranscript(view, candidate, episodes[0]),
      onpointerenter: hint(() => `${faulty ? episodes[0].outcome : score(mean)} · ${task.prompt}`),
    });
  };
  const block = ([split, tasks]) => {
    const width = cellWidth - (cellWidth > 8 ? 2 : cellWidth > 4 ? 1 : 0);
    const cells = rows.map(({ candidate, episodes }, row) =>
      tasks.map((task, column) => {
        const place = { x: column * cellWidth, y: row * 20 + 1, width, height: 18, rx: width > 6 ? 2 : null };
        return episodes.has(task.id) && cell(candidate, task, episodes.get(task.id), place);
      }),
    );
    const all = view.run.summary.tasks[split];
    return h(
      `div.${split}`,
      note(`${split} (${tasks.length < all ? `first ${tasks.length} of ` : ""}${whole(all)})`),
      s("svg", { width: tasks.length * cellWidth, height: rows.length * 20 }, cells),
    );
  };
  const name = ({ candidate }) =>
    h(
      "button",
      { "data-focus": `grid ${candidate.id}`, "aria-pressed": String(candidate.id === view.selected), onclick: () => select(candidate.id) },
      h(`i.dot.${roleOf(view, candidate) || "none"}`),
      h("span.name", candidate.name),
    );
  const legend = h("div.legend", h("span.key", score(range[0]), h("i.ramp"), score(range[1])), key("faulty", "failed or unusable"));
  fill(
    byId("grid"),
    titled("Candidates by task", legend),
    h("div.matrix", h("div.names", rows.map(name)), h("div.cells", splits.map(block))),
    note(
      rows.length < view.candidates.size && `${rows.length} of ${counted(view.candidates.size, "candidate")}. `,
      "Click a cell for its transcript. A blank was not measured.",
    ),
  );
}
