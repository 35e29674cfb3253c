"""The log as tables, for `evolog sql`, Datasette and the export. docs/results.md describes them.

They are stored in the log for other programs to find, but are no part of its format.
"""

from evolog.log.format import IS_MILESTONE
from evolog.log.upgrades import EPISODE_PURPOSE


def _fields(source: str, names: str) -> str:
    """Columns from JSON. `mean:score` renames one, and a path is named by its last step."""
    columns = []
    for name in names.split():
        path, _, alias = name.partition(":")
        column = alias or path.split(".")[-1]
        columns.append(f"json_extract({source}, '$.{path}') AS [{column}]")
    return ", ".join(columns)


def _text(source: str, path: str) -> str:
    return f"(SELECT text FROM texts WHERE hash = json_extract({source}, '$.{path}'))"


def history(table: str = "events") -> str:
    return f"""
        SELECT seq, time_ms, type, body FROM {table} INDEXED BY milestones WHERE {IS_MILESTONE}"""


_SCORES = "mean:score low high estimate tasks episodes failed unusable"
_COUNTS = ", ".join(f"coalesce({n}, 0) AS {n}" for n in ("tasks", "episodes", "failed", "unusable"))
_COSTS = "calls_per_task tokens_per_task cost_per_task_usd"

VIEWS = {
    "history": history(),
    "splits": """
        SELECT task.value AS task_id, part.key AS split, task.key AS position
        FROM history, json_each(body) AS part, json_each(part.value) AS task
        WHERE history.type = 'tasks_split' AND part.type = 'array'
            AND task.value NOT IN (
                SELECT value FROM history, json_each(body, '$.task_ids')
                WHERE history.type = 'tasks_set_aside')""",
    "tasks": f"""
        WITH loaded AS MATERIALIZED (
            SELECT {_fields("value", "id prompt answer group stratum")}
            FROM history, json_each(body, '$.tasks') WHERE history.type = 'tasks_loaded'),
        placed AS MATERIALIZED (SELECT * FROM splits)
        SELECT id, split, prompt, answer, "group", stratum
        FROM loaded LEFT JOIN placed ON task_id = id""",
    "proposals": f"""
        SELECT seq, {_fields("body", "origin.number origin.generation origin.parent_id")},
            {_fields("body", "candidate_id design.name")},
            coalesce(json_extract(body, '$.reason'), 'kept') AS outcome, {_fields("body", "detail")}
        FROM history
        WHERE type IN ('candidate_proposed', 'proposal_rejected') AND number IS NOT NULL""",
    "standings": f"""
        SELECT seq, {_fields("value", f"candidate_id {_SCORES} {_COSTS}")}
        FROM history, json_each(body, '$.standings') WHERE history.type = 'step_raced'""",
    "verdicts": f"""
        SELECT seq, {_fields("value", "candidate_id state rival_id gap gap_error")}
        FROM history, json_each(body, '$.verdicts') WHERE history.type = 'step_raced'""",
    # Scores from before a regrade are another grader's, and are left out.
    # Beside max(), SQLite takes the other columns from the row that holds the maximum.
    "candidates": f"""
        WITH RECURSIVE proposed AS MATERIALIZED (
            SELECT seq, {_fields("body", "candidate_id origin.parent_id design.name focus")},
                {_fields("body", "origin.number design.rationale design.candidate.program")},
                {_fields("body", "design.candidate.prompts")},
                coalesce(json_extract(body, '$.origin.generation'), 0) AS generation,
                1 + json_array_length(body, '$.design.candidate.layers') AS depth
            FROM history WHERE type = 'candidate_proposed'),
        withdrawn (candidate_id) AS (
            SELECT json_extract(body, '$.candidate_id') FROM history
            WHERE type = 'candidate_withdrawn'
            UNION SELECT proposed.candidate_id FROM proposed, withdrawn
            WHERE parent_id = withdrawn.candidate_id),
        regraded AS (
            SELECT coalesce(max(seq), 0) FROM history
            WHERE type = 'run_forked' AND json_extract(body, '$.regraded')),
        standing AS (
            SELECT max(seq), * FROM standings WHERE seq > (SELECT * FROM regraded)
            GROUP BY candidate_id),
        probed AS (
            SELECT json_extract(body, '$.candidate_id') FROM history
            WHERE type = 'candidate_probed' AND seq > (SELECT * FROM regraded)),
        verdict AS (SELECT max(seq), candidate_id, state FROM verdicts GROUP BY candidate_id),
        tested AS (
            SELECT max(seq), key AS candidate_id, json_extract(value, '$.mean') AS test
            FROM history, json_each(body, '$.scores')
            WHERE history.type = 'candidates_tested' AND seq > (SELECT * FROM regraded)
            GROUP BY key)
        SELECT candidate_id AS id, parent_id, name, number AS proposal, generation, depth,
            CASE WHEN candidate_id IN withdrawn THEN 'withdrawn'
                ELSE coalesce(state, iif(focus NOT NULL AND candidate_id IN probed,
                    'focused', 'waiting')) END AS state,
            score, low, high, estimate, {_COUNTS},
            calls_per_task, tokens_per_task, cost_per_task_usd, test, rationale, program, prompts
        FROM proposed LEFT JOIN standing USING (candidate_id)
            LEFT JOIN verdict USING (candidate_id) LEFT JOIN tested USING (candidate_id)
        ORDER BY proposed.seq""",
    "layers": f"""
        SELECT {_fields("body", "candidate_id")}, key + 2 AS depth,
            {_fields("value", "disabled rationale pre_process:hook python bash")}
        FROM history, json_each(body, '$.design.candidate.layers')
        WHERE history.type = 'candidate_proposed'""",
    "episodes": f"""
        SELECT seq, key, {_fields("body", "candidate_id task_id repeat")},
            {EPISODE_PURPOSE} AS part,
            {_fields("body", "outcome failure score parts label")},
            json_array_length(body, '$.calls') AS calls,
            {_fields("body", "tokens cost_usd abilities")},
            {_text("body", "result")} AS result, {_text("body", "feedback")} AS feedback
        FROM events WHERE type = 'episode_finished'""",
    "episode_parts": """
        SELECT events.key AS episode_key, part.key AS name, part.value AS score
        FROM events, json_each(body, '$.parts') AS part WHERE events.type = 'episode_finished'""",
    "episode_calls": """
        SELECT events.key AS episode_key, call.key AS position, call.value AS call_key
        FROM events, json_each(body, '$.calls') AS call WHERE events.type = 'episode_finished'""",
    # A request has no index of its own, since it lies just before its reply.
    "calls": f"""
        SELECT reply.seq, reply.key, {_fields("request.body", "role phase model candidate_id")},
            {_fields("reply.body", "problem usage.input_tokens usage.output_tokens cost_usd")},
            {_fields("reply.body", "model:served_model")},
            reply.time_ms - request.time_ms AS latency_ms,
            request.seq IS NULL OR reply.seq < (
                SELECT coalesce(max(seq), 0) FROM history WHERE type = 'run_forked') AS inherited,
            {_text("request.body", "messages[#-1][1]")} AS prompt,
            {_text("reply.body", "text")} AS reply
        FROM events AS reply LEFT JOIN events AS request ON request.seq = CASE
            WHEN json_extract(reply.body, '$.reused') IS NULL THEN (
                SELECT seq FROM events
                WHERE seq < reply.seq AND type = 'call_started'
                    AND json_extract(body, '$.key') = reply.key
                ORDER BY seq DESC LIMIT 1) END
        WHERE reply.type = 'call_answered'""",
}
