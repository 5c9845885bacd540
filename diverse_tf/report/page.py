"""`report.html`: one file, with no script and no request. The templates escape all text."""

from collections.abc import Mapping
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from diverse_tf.report.page_figures import curves, pictures
from diverse_tf.report.words import data_choices, findings
from diverse_tf.runs.folder import Run
from diverse_tf.sets.curves import most_contested
from diverse_tf.sets.groups import SMALL

_GROUPS = 25
_FEATURES = 25
_SITES = 20
_CELLS = 6
_VOTED_CLASSES = 4
_SHARES = {"ambiguity": "ambiguity", "discrepancy": "discrepancy"}


def page(run: Run, tables: Mapping[str, pd.DataFrame], sensitivity: pd.DataFrame | None) -> str:
    """`tables` are the audit's, by the names in `runs.TABLES`."""
    summary, ranking, groups = run.summary, run.ranking, tables["groups"]
    found: dict[str, Any] = {}
    if summary["members"]:
        found = {
            "curves": _curves(run, tables),
            "groupings": _groupings(groups),
            "gaps": _records(tables["gaps"]),
            "contested": _contested(run, tables["samples"]),
            "referral": _records(tables["abstention"].head(1))[0],
            "features": _records(tables["features"].head(_FEATURES)),
            "feature_count": len(tables["features"]),
            "patch_map": ranking and ranking.patch_grid and _patch_map(run),
            "sites": [] if sensitivity is None else _strongest(sensitivity),
        }
    return _template("report.html").render(
        summary=summary,
        provenance=run.provenance,
        findings=findings(summary, groups),
        choices=data_choices(summary),
        classes=[_class_name(run, index) for index in range(2)],
        small=SMALL,
        **found,
    )


def notebook_view(summary: Mapping[str, Any], groups: pd.DataFrame) -> str:
    return _template("notebook.html").render(
        summary=summary,
        findings=findings(summary, groups) + data_choices(summary),
        groups=_records(groups.head(_GROUPS)),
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


def _curves(run: Run, tables: Mapping[str, pd.DataFrame]) -> dict[str, str | None]:
    growth, rows, kept = run.rashomon_set.growth(), "share of test rows", tables["abstention"]
    ways = {"accuracy": "contested rows referred", "accuracy_by_confidence": "least sure referred"}
    axes = "coverage: share of rows that the model decides", "accuracy on those"
    has_curve = len(kept) > 1 and kept["accuracy"].notna().all()
    return {
        "epsilon": curves(tables["by_epsilon"], "epsilon", _SHARES, ("ε", rows), True),
        "members": curves(growth, "members", _SHARES, ("members, in the order found", rows), True),
        "abstention": curves(kept, "coverage", ways, axes, False) if has_curve else None,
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


def _contested(run: Run, samples: pd.DataFrame) -> list[dict[str, Any]]:
    found, notes, rows = run.rashomon_set, run.annotations, most_contested(run.rashomon_set)
    images, every_vote = run.examples and pictures(run.examples.inputs), found.votes()
    lines = []
    for place, (row, line) in enumerate(zip(rows, _records(samples.iloc[rows]), strict=True)):
        votes = pd.Series(every_vote[row]).sort_values(ascending=False, kind="stable")
        votes = votes[votes > 0]
        lines.append(
            {
                "name": next((f"{k} {v[row]}" for k, v in notes.ids.items()), f"Row {row}"),
                "image": images[place] if images else None,
                "decision": _class_name(run, line["reference_class"]),
                "probability": line["reference_probability"],
                "label": None if line["label"] is None else _class_name(run, line["label"]),
                "member": line["flipping_member"],
                "votes": [(_class_name(run, c), n) for c, n in votes.head(_VOTED_CLASSES).items()],
                "cells": {k: v[row] for k, v in notes.groups.items()} | _cells(run, place),
            }
        )
    return lines


def _cells(run: Run, place: int) -> dict[str, str]:
    """A table row's values in the features that matter most."""
    ranking, names = run.ranking, run.annotations.columns
    if run.examples is None or any(array.ndim > 2 for array in run.examples.inputs):
        return {}
    values = [x for array in run.examples.inputs for x in np.ravel(array[place]).tolist()]
    if names is None and ranking and ranking.importances.shape[1] == len(values):
        names = list(ranking.importances.columns)
    cells = dict(zip(names, values, strict=True)) if names else {}
    leading = [name for name in (ranking.table["feature"] if ranking else ()) if name in cells]
    return {name: _cell_text(cells[name]) for name in (leading or list(cells))[:_CELLS]}


def _cell_text(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return value[:80] if isinstance(value, str) else f"{value:.7g}"


def _class_name(run: Run, index: Any) -> str:
    return run.annotations.classes[index] if run.annotations.classes else f"class {index}"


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
