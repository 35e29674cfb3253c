// One episode, from its task to its grade, in a dialog.

async function openTranscript(view, candidate, episode) {
  const dialog = byId("transcript");
  const { task_id, repeat } = episode;
  const repeats = view.details.get(candidate.id).episodes.filter((other) => other.task_id === task_id);
  const names = repeats.map((other, n) => `${other.part} ${n + 1}`);
  const head = h(
    "div.head",
    titled(candidate.name, h("button", { onclick: () => dialog.close() }, "Close")),
    note(
      `${episode.part} task ${task_id} `,
      episode.outcome === "scored" ? badge(`score ${score(episode.score)}`, "plain") : outcomeBadge(episode),
    ),
    repeats.length > 1 &&
      choices(names, names[repeats.findIndex((other) => other.repeat === repeat)], (name) => openTranscript(view, candidate, repeats[names.indexOf(name)])),
  );
  const body = h("div.body");
  fill(dialog, head, body);
  if (!dialog.open) dialog.showModal();
  const key = `e:${candidate.id}:${repeat}:${task_id}`;
  const transcript = view.run.transcripts[key] ?? (await request("transcript", { key }));
  fill(body, transcript ? transcriptParts(transcript) : absent("This transcript", true));
}

function transcriptParts({ prompt, reference, result, feedback, parts, steps, calls, call_count, abridged }) {
  const passage = (title, text, kind = "") => (text ? h(`div.passage.${kind}`, h("h4", title), h("pre", text)) : null);
  const call = ({ model, messages, reasoning, reply, tool_calls, problem }, number) =>
    h(
      "details.call",
      { open: calls.length <= 6 && "" },
      h("summary", `Call ${number + 1} of ${call_count} `, model && h("small", `${model} `), problem && badge(problem.replace("_", " "), "bad")),
      messages.map(({ role, content }) => passage(role, content)),
      passage("reasoning", reasoning),
      passage("reply", reply, "reply"),
      passage("tool calls", tool_calls, "reply"),
    );
  return [
    passage("Task", prompt),
    h("div.pair", passage("Result", result, "reply"), passage("Reference", reference)),
    passage("Feedback", feedback),
    parts.length > 0 && h("div.passage", h("h4", "Score by part"), facts(parts.map(([name, value]) => [name, score(value)]))),
    calls.map(call),
    abridged && absent("Part of this transcript", true),
    steps.map(({ ability, ...details }) => passage(`step: ${ability}`, JSON.stringify(details, null, 2))),
  ];
}
