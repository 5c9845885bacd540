"""`report.html`: one file, with no script and no request. The templates escape all text."""

from functools import partial
from numbers import Real
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from diverse_tf.data.annotations import SMALL
from diverse_tf.report.comparison_words import class_name
from diverse_tf.report.page_figures import curves, pictures
from diverse_tf.report.words import data_choices, doubts, findings, other_members, reference_name
from diverse_tf.runs.run import Run
from diverse_tf.sets.curves import most_contested

_GROUPS = 25
_FEATURES = 25
_SITES = 20
_MODELS = 25
_TRANSITIONS = 10
_CELLS = 6
_VOTED_CLASSES = 4
_SHARES = {"ambiguity": "ambiguity", "discrepancy": "discrepancy"}


def page(run: Run, sensitivity: pd.DataFrame | None) -> str:
    """base.html is the page. Each kind of source has a template that fills in its blocks."""
    summary, ranking, yours = run.summary, run.ranking, reference_name(run.summary)
    found: dict[str, Any] = {}
    if other_members(summary):
        found = {
            "curves": _curves(run),
            "groupings": _groupings(run.groups),
            "gaps": _records(run.gaps),
            "contested": _contested(run),
            "referral": _records(run.abstention.head(1))[0],
            "features": _records(run.features.head(_FEATURES)),
            "feature_count": len(run.features),
            "patch_map": ranking and ranking.patch_grid and _patch_map(run),
            "sites": [] if sensitivity is None else _strongest(sensitivity),
        }
    return _template("searched.html" if summary["source"] == "search" else "compared.html").render(
        summary=summary,
        provenance=run.provenance,
        others=other_members(summary),
        runnable=run.provenance["members"]["kind"] != "none",
        yours=yours,
        Yours=yours[0].upper() + yours[1:],
        findings=findings(run),
        choices=data_choices(summary),
        classes=[class_name(summary, index) for index in range(2)],
        small=SMALL,
        models=_records(run.candidates.head(_MODELS)) if summary["models"] else [],
        **_changes(run),
        **found,
    )


def notebook_view(run: Run) -> str:
    return _template("notebook.html").render(
        summary=run.summary,
        others=other_members(run.summary),
        findings=findings(run) + data_choices(run.summary) + doubts(run.summary),
        groups=_records(run.groups.head(_GROUPS)),
    )


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("diverse_tf.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for key, form in (("share", ".1%"), ("count", ",.0f"), ("fixed", ".3f"), ("brief", ".3g")):
        environment.filters[key] = lambda x, form=form: "–" if x is None else format(x, form)
    return environment.get_template(name)


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _curves(run: Run) -> dict[str, str | None]:
    """Two models make no curve."""
    rows, kept, drawn = (
        "share of test rows",
        run.abstention,
        dict.fromkeys(("epsilon", "members", "abstention")),
    )
    if run.summary["changes"]:
        return drawn
    if len(run.by_epsilon):
        drawn["epsilon"] = curves(run.by_epsilon, "epsilon", _SHARES, ("ε", rows), True)
    growth, order = run.rashomon_set.growth(), "members, in their order"
    drawn["members"] = curves(growth, "members", _SHARES, (order, rows), True)
    if len(kept) > 1 and kept["accuracy"].notna().all():
        ways = {
            "accuracy": "contested rows referred",
            "accuracy_by_confidence": "least sure referred",
        }
        axes = "coverage: share of rows that the model decides", "accuracy on those"
        drawn["abstention"] = curves(kept, "coverage", ways, axes, False)
    return drawn


def _changes(run: Run) -> dict[str, Any]:
    if not (facts := run.summary["changes"]):
        return {"changes": []}
    name, table = partial(class_name, run.summary), run.changes
    largest = table.sort_values("rows", ascending=False).groupby("grouping").head(_GROUPS)
    ways = facts["transitions"][:_TRANSITIONS]
    return {
        "changes": _records(largest.sort_index()),
        "transitions": [(name(w["from_class"]), name(w["to_class"]), w["rows"]) for w in ways],
    }


def _groupings(groups: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "lines": _records(part.nlargest(_GROUPS, "rows")),
            "hidden": max(len(part) - _GROUPS, 0),
        }
        for name, part in groups.groupby("grouping", sort=False)
    ]


def _contested(run: Run) -> list[dict[str, Any]]:
    found, notes, rows = run.rashomon_set, run.annotations, most_contested(run.rashomon_set)
    examples, samples, every_vote = run.rows.get("examples"), found.samples, found.votes()
    images, name = examples and pictures(examples.inputs), partial(class_name, run.summary)
    members = [f"Member {number}" for number in range(len(found))]
    if run.summary["models"]:
        members = [repr(run.summary["models"][candidate]) for candidate in found.members]
    lines = []
    for place, (row, line) in enumerate(zip(rows, _records(samples.iloc[rows]), strict=True)):
        votes = pd.Series(every_vote[row]).sort_values(ascending=False, kind="stable")
        votes = votes[votes > 0]
        lines.append(
            {
                "name": next((f"{k} {v[row]}" for k, v in notes.ids.items()), f"Row {row}"),
                "image": images[place] if images else None,
                "decision": name(line["reference_class"]),
                "probability": line["reference_probability"],
                "label": None if line["label"] is None else name(line["label"]),
                "member": members[line["flipping_member"]],
                "votes": [(name(c), n) for c, n in votes.head(_VOTED_CLASSES).items()],
                "cells": {k: v[row] for k, v in notes.groups.items()} | _cells(run, place),
            }
        )
    return lines


def _cells(run: Run, place: int) -> dict[str, str]:
    """A table row's values in the features that matter most."""
    ranking, names, examples = run.ranking, run.annotations.columns, run.rows.get("examples")
    if examples is None or any(array.ndim > 2 for array in examples.inputs):
        return {}
    values = [x for array in examples.inputs for x in np.ravel(array[place]).tolist()]
    if names is None and ranking and ranking.importances.shape[1] == len(values):
        names = list(ranking.importances.columns)
    cells = dict(zip(names, values, strict=True)) if names else {}
    leading = [name for name in (ranking.table["feature"] if ranking else ()) if name in cells]
    return {name: _cell_text(cells[name]) for name in (leading or list(cells))[:_CELLS]}


def _cell_text(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return f"{value:.7g}" if isinstance(value, Real) else str(value)[:80]


def _patch_map(run: Run) -> list[list[dict[str, float]]]:
    assert run.ranking and run.ranking.patch_grid
    table = run.ranking.table.set_index("feature").loc[run.ranking.importances.columns]
    heat = table["importance"].clip(0) / max(table["importance"].max(), 1e-12)
    cells = np.array(_records(table[["rank"]].assign(heat=heat)))
    return cells.reshape(run.ranking.patch_grid).tolist()


def _strongest(sensitivity: pd.DataFrame) -> list[dict[str, Any]]:
    size = sensitivity["delta_tvd"].abs()
    shown = sensitivity.assign(length=size / (size.max() or 1))
    return _records(shown.loc[size.nlargest(_SITES).index.sort_values()])
