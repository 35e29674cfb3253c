// The selected candidate: its figures and layer stack, beside its source, diff and episodes.

const PYTHON = new RegExp(
  [
    /(#.*)/,
    /("""[^]*?"""|'''[^]*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')/,
    /\b(and|as|async|await|break|class|continue|def|elif|else|except|finally|for|from|if|import|in|is|lambda|not|or|pass|raise|return|try|while|with|None|True|False)\b/,
  ].map((part) => part.source).join("|"),
);
const EPISODES_LISTED = 100;

// Splitting on three groups gives plain text, a comment, a string and a keyword, in turn.
function python(source) {
  const kinds = [null, "comment", "string", "keyword"];
  const parts = source.split(PYTHON).map((text, n) => (text && n % 4 ? h(`span.${kinds[n % 4]}`, text) : text));
  return h("pre.source", parts);
}

// Each changed part opens with two lines that name it, and then a line that places the change.
function diff(text) {
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const [, ...pieces] = text.split(/^--- (.*)\n\+\+\+ \1\n@@.*\n/m);
  const line = (text) => h(`span.${kinds[text[0]] ?? ""}`, `${text}\n`);
  return pieces.map((piece, n) => (n % 2 ? h("pre.diff", piece.replace(/\n$/, "").split("\n").map(line)) : h("h4", piece)));
}

function source(parts) {
  const isCode = (name) => name === "program" || /^layer \d+ (hook|python)/.test(name);
  return parts.map(([name, text]) => [h("h4", name), isCode(name) ? python(text) : h("pre", text)]);
}

const link = (id, name) => h("button.link", { onclick: () => select(id) }, shortened(name, 40));

// A sentence in which each candidate's short id has become its name.
function linked(view, sentence) {
  const named = new Map([...view.candidates.values()].map(({ id, name }) => [shortId(id), [id, name]]));
  return sentence.split(/\b([0-9a-f]{8})\b/).map((text) => (named.has(text) ? link(...named.get(text)) : text));
}

// Drawing the same again would close the layers that the reader has opened.
let drawnCandidate;

function drawCandidate(view) {
  const candidate = view.candidates.get(view.selected);
  byId("candidate").hidden = !candidate;
  if (!candidate) return;
  const detail = view.details.get(candidate.id);
  const isNewest = view.moment === null;
  const drawing = JSON.stringify([{ ...candidate, measured: null }, stateOf(view, candidate), detail, isNewest, view.pane, view.offline]);
  if (drawing === drawnCandidate) return;
  drawnCandidate = drawing;
  const parent = view.candidates.get(candidate.parent_id);
  const about = h(
    "div.about",
    h("h2", candidate.name, badge(stateOf(view, candidate), candidate.id === view.now.best_id ? "accent" : "plain")),
    note(
      h("code", shortId(candidate.id)),
      candidate.proposal === null ? " · starting candidate" : ` · proposal ${candidate.proposal}`,
      parent && [" from ", link(parent.id, parent.name)],
    ),
    facts([
      candidate.score !== null && ["Validation", [score(candidate.score), h("small", ` on ${whole(candidate.tasks)}`)]],
      candidate.test !== null && ["Test", score(candidate.test)],
      candidate.calls_per_task !== null && ["Calls a task", digits(candidate.calls_per_task, decimals(1))],
      candidate.tokens_per_task > 0 && ["Tokens a task", whole(candidate.tokens_per_task)],
      candidate.cost_per_task_usd > 0 && ["Cost a task", smallDollars(candidate.cost_per_task_usd)],
    ]),
    detail?.rationale && !detail.stack ? h("p.prose", detail.rationale) : null,
    isNewest && detail && view.run.summary.method !== "evaluate" && h("p.note.rule", linked(view, detail.rule)),
    detail?.copied > 0 && note(badge("copies", "caution"), ` Its text holds ${counted(detail.copied, "validation task")}, which flatters its validation score.`),
    detail?.notes.map((words) => note(words)),
    detail?.stack && layerStack(detail.stack),
  );
  fill(byId("candidate"), about, detail ? panes(view, candidate, detail) : absent("The source", view.offline));
}

function panes(view, candidate, detail) {
  const drawers = {
    ...Object.fromEntries(detail.diffs.map(([title, text]) => [title, () => diff(text)])),
    Source: () => source(detail.parts),
    Episodes: () => episodeList(view, candidate, detail),
  };
  const pane = view.pane in drawers ? view.pane : Object.keys(drawers)[0];
  return h(
    "div.panes",
    choices(Object.keys(drawers), pane, (pane) => update({ pane })),
    h("div.pane", drawers[pane]()),
    detail.abridged && absent("Part of this candidate", view.offline),
  );
}

function layerStack({ layers, base_name, base_score }) {
  const author = ({ candidate_id, name }) => link(candidate_id, name);
  const layer = ({ depth, rationale, hook, functions, added_by, rolled_back_by, episodes, hook_emitted, hook_failed }) =>
    h(
      `details.layer.${rolled_back_by ? "disabled" : ""}`,
      h(
        "summary",
        h("b", depth),
        h("span.prose", rationale || "No rationale"),
        rolled_back_by && badge("rolled back", "bad"),
        added_by.effect !== null && h("span.score", { title: "The change of score when it was added" }, score(added_by.effect, true)),
      ),
      note("Added by ", author(added_by), rolled_back_by && [", and rolled back by ", author(rolled_back_by)]),
      hook && [
        h("h4", `hook: spoke in ${whole(hook_emitted)} of ${counted(episodes, "episode")}`, hook_failed > 0 && `, failed in ${whole(hook_failed)}`),
        python(hook),
      ],
      functions.map(({ name, source, used, replaced_by }) => [
        h("h4", `${name}: `, replaced_by ? `replaced by layer ${replaced_by}` : `used in ${counted(used, "episode")}`),
        python(source),
      ]),
    );
  const base = h("div.layer.base", h("b", 1), h("span.name", base_name), h("span.score", score(base_score)));
  return h("div.stack", h("h3", "Layer stack"), layers.toReversed().map(layer), base);
}

// A task that could not be measured is no fault of the candidate's.
const outcomeBadge = ({ outcome }) => (outcome === "unmeasured" ? badge("set aside", "plain") : badge(outcome, "bad"));

function episodeList(view, candidate, { episodes, abridged }) {
  if (!episodes.length) return !abridged && note("It has had no episode.");
  const list = h("div.episodes");
  const row = (episode) =>
    h(
      "button",
      { onclick: () => openTranscript(view, candidate, episode) },
      h("span.state", episode.part),
      h("span.name", episode.task_id, h("small", " ", view.prompts.get(episode.task_id))),
      episode.part === "validation" && episode.repeat > 0 && h("span.state", `pass ${episode.repeat + 1}`),
      episode.outcome === "scored" ? h("span.score", score(episode.score)) : outcomeBadge(episode),
    );
  const show = (count) => {
    const more = count < episodes.length && h("button.link", { onclick: () => show(count * 4) }, "Show more");
    return fill(list, episodes.slice(0, count).map(row), more);
  };
  return show(EPISODES_LISTED);
}

function absent(what, failed) {
  if (!state.run.live) return note(`${what} was left out to keep the file small. `, h("code", "evolog view RUN"), " shows it.");
  return note(failed ? `${what} cannot be fetched. Is the viewer still running?` : "Loading…");
}
