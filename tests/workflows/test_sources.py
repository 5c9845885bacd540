"""What every source of models has to give. A new source joins `SOURCES`."""

import html
import json
import re
import shutil
from itertools import combinations

import keras
import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from baselines.dropout import dropout
from diverse_tf.runs.run import TABLES as RUN_TABLES
from tests import toy  # noqa: F401
from tests.loans import (
    NUMBERS,
    ROLES,
    TABLES,
    arrays,
    compiled_lender,
    fitted_models,
    loan_audit,
    small_review,
    versions,
)

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

TEST = TABLES["test"]
RULE = {"val": TABLES["val"], "epsilon": 0.3}


def searched(method):
    return lambda lender, **out: loan_audit(lender, method=method, candidates=6, **out)


def of_predictions(predict):
    def make(_, **out):
        columns = {name: predict(model) for name, model in fitted_models().items()}
        return dv.compare(TEST.drop(columns=NUMBERS).assign(**columns), **ROLES, **out)

    return make


def of_a_baseline(lender, **out):
    found = dropout(lender, arrays("val"), arrays("test"), candidates=6, epsilon=0.03)
    return dv.compare(found, TEST, **ROLES, **out)


def of_a_forecast(_, **out):
    options = {"retrainings": 4, "compile": "graph", "rank_features": True}
    return dv.forecast(compiled_lender(), **TABLES, **ROLES, **options, **out)


def of_a_set(_, **out):
    roles = {"target": "approved", "features": NUMBERS}
    found = dv.from_models(fitted_models(), TABLES["val"], TEST, alpha=0.5, **roles)
    return dv.compare(found, TEST, **ROLES, **out)


SOURCES = {
    **{method: searched(method) for method in ("diverse", "rays", "aimed", "nudges")},
    "forecast": of_a_forecast,
    "review": lambda _, **out: small_review(goals=[], **out),
    "keras": lambda lender, **out: dv.compare(versions(lender), TEST, **RULE, **ROLES, **out),
    "fitted": lambda _, **out: dv.compare(fitted_models(), TEST, **RULE, **ROLES, **out),
    "functions": lambda _, **out: dv.compare(
        {k: lambda x, own=own: own.predict_proba(x) for k, own in fitted_models().items()},
        TEST,
        **RULE,
        **ROLES,
        **out,
    ),
    "probabilities": of_predictions(lambda model: model.predict_proba(TEST[NUMBERS])[:, 1]),
    "labels": of_predictions(lambda model: model.predict(TEST[NUMBERS])),
    "baseline": of_a_baseline,
    "set": of_a_set,
}
STORE_MODELS = ["diverse", "rays", "aimed", "nudges", "forecast", "review", "keras", "fitted"]
HAVE_MODELS = [*STORE_MODELS, "functions"]


@pytest.fixture(scope="module", params=SOURCES)
def source(request):
    """The tests of one source run together, so that only one worker makes its audit."""
    return request.param


@pytest.fixture(scope="module")
def made(lender, tmp_path_factory):
    """Each source's audit and folder, made when it is first asked for."""
    audits = {}

    def get(source):
        if source not in audits:
            folder = tmp_path_factory.mktemp(source)
            audits[source] = SOURCES[source](lender, out=folder), folder
        return audits[source]

    return get


def test_it_measures_what_numpy_measures(made, loans, source):
    result, _ = made(source)
    found, summary = result.rashomon_set, result.summary
    assert summary.keys() == loans.summary.keys()
    decisions = found.probabilities.argmax(axis=2)
    flips = decisions != found.reference.argmax(axis=1)
    assert summary["ambiguity"] == flips.any(axis=0).mean() > 0
    assert summary["discrepancy"] == flips.mean(axis=1).max()
    pairs = [np.mean(first != second) for first, second in combinations(decisions, 2)]
    assert summary["pairwise_disagreement"] == pytest.approx(np.mean(pairs))
    np.testing.assert_array_equal(found.labels, arrays("test")[1])
    assert result.samples["id"].tolist() == TEST["id"].tolist()
    women = result.groups.set_index("group").loc["F"]
    assert women["ambiguity"] == flips.any(axis=0)[TEST["sex"] == "F"].mean()
    assert sorted(result.features["feature"]) == sorted(NUMBERS * (source in HAVE_MODELS))


def test_it_explains_a_row_and_is_checked(made, source):
    result = dv.load(made(source)[1])
    line = result.samples.loc[result.samples["disagreement"].idxmax()]
    explanation, given = result.explain(line["id"], flip=False), TEST.iloc[line["row"]]
    data, scores = explanation.data, result.rashomon_set.probabilities[:, line["row"], 1]
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    assert (
        data["score_range"] == [scores.min(), scores.max()] and data["truth"] == given["approved"]
    )
    assert data["disagreement"] == line["disagreement"] and data["decision"] == line["decision"]
    assert data["features"] == (given[NUMBERS].to_dict() if source in HAVE_MODELS else None)
    assert data["flip_probability"] == line.get("flip_probability")
    assert line["id"] in str(explanation) and "<circle" in explanation._repr_html_()
    (low, high), found = result.summary["ambiguity_interval"], result.summary["ambiguity"]
    assert low < found < high
    assert result.check(max={"ambiguity": found}, baseline=result)
    assert not result.check(max={"ambiguity_interval": found})


def test_it_reloads_whole_and_saves_again_without_a_pickle(made, source, tmp_path):
    result, folder = made(source)
    dv.load(folder).save(tmp_path)
    stored = dv.load(tmp_path)
    assert stored.summary == result.summary == json.loads((folder / "summary.json").read_bytes())
    assert stored.provenance == result.provenance
    assert stored.rashomon_set.rule == result.rashomon_set.rule
    for name in (*RUN_TABLES, "importances"):
        pd.testing.assert_frame_equal(getattr(stored, name), getattr(result, name))
    if "val" in result.summary["rows"]:
        on_val = stored.on_validation().probabilities
        np.testing.assert_allclose(on_val, result.on_validation().probabilities, atol=1e-6)
    kinds = {path.suffix for path in tmp_path.iterdir()}
    assert kinds <= {
        "",
        ".json",
        ".csv",
        ".npz",
        ".npy",
        ".keras",
        ".skops",
        ".html",
        ".png",
        ".md",
    }
    assert bool({".keras", ".skops"} & kinds) == (source in STORE_MODELS)
    for path in tmp_path.glob("*.npz"):
        assert dict(np.load(path, allow_pickle=False))


def test_it_reports_its_figures_and_caveats(made, source):
    result, folder = made(source)
    page = (folder / "report.html").read_text("utf-8")
    share = result.summary["expected_churn"] or result.summary["ambiguity"]
    assert f"({share:.1%})" in result.summary["verdict"]
    assert all(said in html.unescape(page) for said in result.summary["verdict"].split(". "))
    assert "'approved'" in html.unescape(page)
    assert len(json.loads(re.search('application/json">(.*)</script>', page)[1])["ids"]) == len(
        TEST
    )
    assert "By sex" in page and page.count("<li>") > len(result.summary["caveats"])
    assert ("diverse score" in page) == (source in STORE_MODELS)
    assert ("search" in page) == (result.summary["source"] == "search")
    assert f"{share:.{1 if source in ('forecast', 'review') else 2}%}" in repr(result)
    assert f"{share:.1%}" in result._repr_html_()


def test_the_same_call_returns_the_stored_run(made, lender, source, tmp_path):
    result, folder = made(source)
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert SOURCES[source](lender, out=copy).summary == result.summary


@pytest.mark.parametrize("is_loaded", [False, True])
def test_it_scores_and_exports_where_there_are_models(made, source, is_loaded):
    result, folder = made(source)
    audit = dv.load(folder) if is_loaded else result
    if source not in (STORE_MODELS if is_loaded else HAVE_MODELS):
        for use in (lambda: audit.score(TEST), lambda: audit.export(0)):
            with pytest.raises(dv.DiverseError, match="no models to run"):
                use()
        return
    scores = audit.score(TEST.drop(columns="approved").iloc[:, ::-1])
    for column in ("id", "decision", "disagreement"):
        assert scores[column].tolist() == result.samples[column].tolist()
    model, x = audit.export(1), TEST[NUMBERS]
    given = getattr(model, "predict_proba", model)(
        x.to_numpy() if isinstance(model, keras.Model) else x
    )
    expected = result.rashomon_set.probabilities[1, :, 1]
    np.testing.assert_allclose(np.asarray(given)[:, -1], expected, atol=1e-5)
