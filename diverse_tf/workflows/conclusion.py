"""Join the values of a verb's steps into one result, with its caveats, limits and verdict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from diverse_tf.errors import caveat, noted
from diverse_tf.report.words.findings import headline
from diverse_tf.report.words.improvement import improvement_headline
from diverse_tf.report.words.verdict import verdict
from diverse_tf.runs.action import action_for
from diverse_tf.runs.recommendation import recommendation
from diverse_tf.runs.run import FORECAST, OWN_ROWS
from diverse_tf.runs.stated_limits import judge_limits
from diverse_tf.runs.validity import caveats_of_test_rows
from diverse_tf.steps.alternatives import BetterModel
from diverse_tf.steps.measured import MeasuredSet

Result = MeasuredSet | BetterModel


def concluded(
    main: Result, steps: Mapping[str, Result], findings: dict[str, Any], facts: Mapping[str, Any]
) -> Result:
    """Return the `main` step's value as the verb's result, with its headline and caveats.

    A set of models also gets the other steps' values, its limits and its verdict, and may warn of
    caveats about the test rows. `steps` are the results with folders of their own, `findings` the
    values of the others, and `facts` go into the summary.
    """
    if isinstance(main, BetterModel):
        main.summary["message"] = improvement_headline(main.record)
        main.summary["caveats"] = _caveats(steps)
        return main
    records = {
        name: step.run if isinstance(step, MeasuredSet) else step.record
        for name, step in steps.items()
    }
    summary = {**main.summary, **facts}
    # With one table, the figures for each row are those of the refits on the whole table.
    if OWN_ROWS in steps:
        summary["by_row"] = OWN_ROWS
    # The run holds this same `summary`, so each entry below is there for the next to read.
    run = replace(main.run, summary=summary, steps=records, findings=findings)
    summary["message"] = summary["message"] or headline(summary, run.rashomon_set.rule)
    for entry in caveats_of_test_rows(run, [earlier.code for earlier in noted()]):
        caveat(*entry)
    summary["caveats"] = _caveats(steps)
    limits = judge_limits(run)
    summary["limits"] = limits and limits.facts()
    if limits:
        summary["review"]["action"] = action_for(run, limits)
        recommended = recommendation(run)
        summary["review"]["recommended"] = recommended and recommended.facts()
    summary["verdict"] = verdict(run)
    return replace(main, run=run, steps=steps)


def _caveats(steps: Mapping[str, Result]) -> list[dict[str, str]]:
    """Return the caveats noted so far, followed by any others of the forecast."""
    caveats = [entry._asdict() for entry in noted()]
    of_the_forecast = steps[FORECAST].summary["caveats"] if FORECAST in steps else []
    return caveats + [entry for entry in of_the_forecast if entry not in caveats]
