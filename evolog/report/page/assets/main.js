// The page's state, and keeping it in step with the slider, the reader's clicks and a live run.

const POLL_MS = 1500;

// `moment` and `chosen` are null while the page follows the newest event and the best candidate.
const state = { run: null, details: new Map(), moment: null, chosen: null, unit: null, pane: null, offline: false };
const fetched = new Set();

function unpacked(detail) {
  const episode = ([task_id, repeat, part, outcome, score]) => ({ task_id, repeat, part, outcome, score });
  return { ...detail, episodes: detail.episodes.map(episode) };
}

function load(run) {
  const details = new Map(Object.entries(run.details).map(([id, detail]) => [id, unpacked(detail)]));
  // What the reader is looking at stays until its newer form arrives.
  const { chosen } = state;
  if (run.details[chosen]?.abridged !== false && state.details.has(chosen)) details.set(chosen, state.details.get(chosen));
  fetched.clear();
  update({ run, details });
  drawVerdict(run);
  drawBreakdown(run);
  fill(
    byId("footer"),
    run.left_out.map(noteWithCode),
    note(`Drawn by evolog from ${counted(run.events, "event")}. Intervals are 95%.`),
  );
}

// The run as it stood at the moment in view.
function currentView() {
  const { run } = state;
  const moments = state.moment === null ? run.moments : run.moments.filter(({ seq }, n) => !n || seq <= state.moment);
  const standings = new Map();
  for (const moment of moments) {
    for (const [id, change] of Object.entries(moment.changes)) {
      const before = standings.get(id);
      standings.set(id, { ...change, measured: before?.episodes === change.episodes ? before.measured : moment });
    }
  }
  const present = run.candidates.filter(({ id }) => standings.has(id));
  const candidates = new Map(present.map((candidate) => [candidate.id, { ...candidate, ...standings.get(candidate.id) }]));
  const now = moments.at(-1);
  const selected = [state.chosen, now.best_id, present[0]?.id].find((id) => candidates.has(id));
  const prompts = new Map(Object.values(run.tasks).flat().map((task) => [task.id, task.prompt]));
  return { ...state, moments, now, candidates, selected, prompts };
}

function roleOf({ now }, { id }) {
  return id === now.best_id ? "winner" : id === now.baseline_id ? "baseline" : "";
}

function stateOf(view, candidate) {
  if (view.run.summary.method === "evaluate") return candidate.test === null ? "waiting" : "evaluated";
  if (candidate.id === view.now.best_id) return candidate.fate;
  if (candidate.id === view.now.baseline_id) return "baseline";
  return candidate.id === view.now.best_start_id ? "best start" : candidate.fate;
}

function update(changes) {
  Object.assign(state, changes);
  const { run } = state;
  drawHeading(run, state.offline);
  byId("search").hidden = !run.candidates.length;
  if (!run.candidates.length) return;
  const focused = document.activeElement?.dataset.focus;
  byId("history").hidden = byId("overview").hidden = run.summary.method === "evaluate";
  const view = { ...currentView(), width: byId("search").clientWidth, chartWidth: byId("chart").clientWidth };
  Object.assign(byId("slider"), { max: run.moments.length - 1, value: view.moments.length - 1 });
  fill(byId("moment"), h("span.name", view.now.caption), h("small", `event ${whole(view.now.seq)}`));
  for (const draw of [drawTree, drawChart, drawCandidate, drawGrid]) draw(view);
  if (focused) document.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  if (view.selected) fetchDetail(view.selected);
}

const select = (chosen) => update({ chosen });

async function fetchDetail(id) {
  if (fetched.has(id) || state.run.details[id]?.abridged === false) return;
  fetched.add(id);
  const detail = await request("candidate", { id });
  if (detail) update({ details: state.details.set(id, unpacked(detail)) });
}

// Null if there is nothing to be had. A saved file never asks.
async function request(path, query) {
  if (!state.run.live) return null;
  const response = await fetch(`${path}?${new URLSearchParams(query)}`).catch(() => null);
  if (state.offline !== !response?.ok) update({ offline: !response?.ok });
  return response?.status === 200 ? response.json().catch(() => null) : null;
}

async function follow() {
  const [started, wasOffline] = [performance.now(), state.offline];
  const run = document.hidden ? null : await request("run", { unless: wasOffline ? "" : state.run.version });
  if (run) load(run);
  // A large run is asked less often, so that watching it takes little from it.
  setTimeout(follow, Math.max(POLL_MS, 5 * (performance.now() - started)));
}

byId("slider").oninput = ({ target }) =>
  update({ moment: target.value === target.max ? null : state.run.moments[target.value].seq });
byId("theme").onclick = () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};
byId("transcript").onclick = ({ target, currentTarget }) => target === currentTarget && target.close();
onresize = () => update({});

load(JSON.parse(byId("data").textContent));
if (state.run.live) setTimeout(follow, POLL_MS);
