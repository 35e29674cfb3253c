// The top of the page: what was run, and how it came out. The history slider never changes it.

const METHODS = new Map([["adas", "ADAS"], ["mflow", "MFlow"], ["metan", "Metaⁿ"], ["evaluate", "Evaluation"]]);
const VERDICTS = {
  gain: ["Gain", "good"],
  within_noise: ["Within noise", "caution"],
  loss: ["Loss", "bad"],
  baseline_won: ["The seed won", "plain"],
  untested: ["Not tested", "plain"],
};

function drawHeading({ summary, status, ending }, offline) {
  const title = `${METHODS.get(summary.method) ?? summary.method} on ${summary.suite === "tasks" ? "your tasks" : summary.suite}`;
  const tone = { running: "accent", paused: "caution", done: "plain" }[status];
  document.title = spelled(`${title} · evolog`);
  fill(
    byId("heading"),
    h("h1", title, badge(status, tone), offline && badge("viewer not reachable", "bad")),
    note(`${summary.model} · ${summary.grader} grader`, ending && ` · ${ending}`),
  );
}

function drawVerdict(run) {
  const { summary, caveats, pause } = run;
  const { lift, baseline, best } = summary;
  const evaluation = summary.method === "evaluate";
  fill(
    byId("verdict"),
    h(
      "div.badges",
      !evaluation && badge(...VERDICTS[lift.verdict]),
      lift.exploratory && badge("Exploratory", "caution"),
      lift.subset && badge("Hard subset", "caution"),
    ),
    h("p.headline", headline(run)),
    pause && note(`Paused. ${pause}`),
    caveats.map((caveat) => note(caveat)),
    evaluation && best && best.test !== null && h("div.figures", scoreFigure("Score", best, summary, "winner")),
    !evaluation && baseline?.validation_tasks > 0 && best && h(
      "div.figures",
      scoreFigure("Best seed", baseline, summary, "seed"),
      scoreFigure(summary.status === "done" ? "Winner" : "Best so far", best, summary, "winner"),
      liftFigure(lift),
    ),
    totals(run),
  );
}

function headline({ verdict, summary }) {
  if (verdict) return verdict;
  if (summary.score !== null) return `${summary.best.name} scores ${score(summary.score)} on ${counted(summary.count, "task")}.`;
  if (summary.method === "evaluate") return "The evaluation has not finished, so there is no score yet.";
  return summary.baseline?.validation_tasks ? "The run has not finished, so there is no lift yet." : "Nothing has been scored yet.";
}

function scoreFigure(title, scores, summary, role) {
  const split = scores.test === null ? "validation" : "test";
  const tasks = split === "test" ? summary.count : scores.validation_tasks;
  const [low, high] = [scores[`${split}_low`], scores[`${split}_high`]];
  return h(
    `div.figure.${role}`,
    h("h3", title, h("span", { title: scores.name }, scores.name)),
    h("p.number", score(scores[split])),
    low !== null && note(`${interval(low, high)} on ${counted(tasks, `${split} task`)}`),
    split === "test" && scores.validation !== null && note(`${score(scores.validation)} on validation`),
  );
}

function liftFigure(lift) {
  const tested = lift.test !== null;
  const measured = tested && lift.verdict !== "baseline_won";
  return h(
    `div.figure.lift.${VERDICTS[lift.verdict][1]}`,
    h("h3", "Lift", h("span", "on test, paired by task")),
    h("div.beside", h("p.number", score(lift.test, true)), measured && liftBar(lift)),
    measured && note(`${interval(lift.low, lift.high, true)} (95% interval)`),
    lift.validation !== null && note(`${score(lift.validation, true)} on validation, which selection flatters`),
  );
}

function liftBar({ test, low, high }) {
  const x = scale(extent([0, low, high]), [8, 192]);
  return s(
    "svg",
    { viewBox: "0 0 200 44", role: "img", "aria-label": "The lift's interval against zero" },
    s("line.axis", { x1: 0, x2: 200, y1: 18, y2: 18 }),
    s("line.reach", { x1: x(low), x2: x(high), y1: 18, y2: 18 }),
    s("line.zero", { x1: x(0), x2: x(0), y1: 5, y2: 31 }),
    s("circle", { cx: x(test), cy: 18, r: 6 }),
    s("text", { x: x(0), y: 43, "text-anchor": "middle" }, "0"),
  );
}

function totals({ summary, spend, known_usd, inherited_calls }) {
  const { kept, ...rejections } = summary.proposals;
  const rejected = Object.values(rejections).reduce((a, b) => a + b, 0);
  const besides = (count, words) => count > 0 && h("small", ` · ${whole(count)} ${words}`);
  const known = (isKnown, figure, unknown) =>
    isKnown ? [figure, unknown > 0 && h("small", ` and ${counted(unknown, "call")} unknown`)] : "unknown";
  const tokens = spend.input_tokens + spend.output_tokens;
  const { all, failed, unusable } = summary.episodes;
  return facts([
    summary.method !== "evaluate" && ["Proposals", [whole(kept + rejected), besides(rejected, "rejected")]],
    ["Episodes", [whole(all), besides(failed, "failed"), besides(unusable, "unusable")]],
    ["Model calls", [whole(spend.answered), besides(inherited_calls, "reused")]],
    ["Tokens", known(tokens || !spend.unknown_usage, whole(tokens), spend.unknown_usage)],
    ["Cost", known(known_usd !== null, dollars(spend.cost_usd), spend.unknown_cost)],
  ]);
}
