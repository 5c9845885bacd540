"""Each row's range, `result.plot`, and the plots on the page, as a user meets them."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

import diverse_tf as dv
from diverse_tf.report.plots import svg
from diverse_tf.report.plots.chart import BLUE, MODEL, Axis, Chart, Series, Style
from diverse_tf.report.plots.registry import KINDS, chart_of, kinds_of
from diverse_tf.tasks import MultiLabel

pytestmark = [
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]

FEATURES = ["a", "b", "c"]
RANGES = ["score_low", "score_high", "score_change"]
FORMULA = "$x^$ <b>"
OF_ANY_SCORE = ["prediction_instability", "mape"]


def _table(rows=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=FEATURES)
    amount = 1.5 * table["a"] - table["b"] + rng.logistic(size=rows)
    return table.assign(
        amount=amount,
        ill=np.where(amount > 1, FORMULA, "!healthy"),
        grade=np.digitize(amount, [-1, 1]),
        ward=rng.choice([FORMULA, "east"], rows),
    )


TABLE = _table()
TRAIN, VAL, TEST = TABLE[:250], TABLE[250:400], TABLE[400:]


def retrained(verb=dv.forecast, target="ill", kind=LogisticRegression, test=TEST, **options):
    model = kind().fit(TRAIN[FEATURES], TRAIN[target])
    options = {"retrainings": 6, "features": FEATURES, "progress": False, **options}
    return verb(model, TRAIN, VAL, test, target=target, **options)


def plots_in(html):
    """Return the SVG of each plot by its name, having checked that it is well formed."""
    images = re.findall(r'alt="([^"]+) plot" src="data:image/svg\+xml;base64,([^"]+)"', html)
    return {name: ElementTree.fromstring(base64.b64decode(data)) for name, data in images}


def page_of(result, folder, **options):
    result.report(folder / "page.html", **options)
    return (folder / "page.html").read_text("utf-8")


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviewed")
    sizes = {"retrainings": 12, "candidates": 4, "goals": [], "rank_features": False}
    options = {"groups": "ward", "threshold": 0.3, "resample": True, "epsilon": 0.005}
    return retrained(dv.review, **sizes, **options, learning_curve=True, out=folder), folder


def test_200_bootstraps_agree_with_a_plain_loop(monkeypatch):
    fit = LogisticRegression.fit
    draws = []

    def recording(model, x, y, **options):
        values = np.asarray(x)[:, 0]
        draws.append(np.abs(values[:, None] - TRAIN["a"].to_numpy()).argmin(axis=1))
        return fit(model, x, y, **options)

    with monkeypatch.context() as patch:
        patch.setattr(LogisticRegression, "fit", recording)
        samples = retrained(resample=True, retrainings=200).samples

    def risks(rows):
        model = LogisticRegression().fit(rows[FEATURES], rows["ill"])
        return model.predict_proba(TEST[FEATURES])[:, 1]

    scores = np.array([risks(TRAIN.iloc[rows]) for rows in draws if len(set(rows)) < len(TRAIN)])
    assert len(scores) == 200
    expected = [*np.percentile(scores, [2.5, 97.5], axis=0), np.abs(scores - risks(TRAIN)).mean(0)]
    np.testing.assert_allclose(samples[RANGES].T, expected, atol=1e-5)


def test_a_review_ranges_over_all_its_retrainings_and_none_of_its_search(reviewed):
    result, folder = reviewed
    forecast = result.steps["forecast"]
    assert 0 < len(result.rashomon_set.retrainings) < min(12, len(result.rashomon_set))
    columns = [*RANGES, "flip_probability"]
    assert result.samples[columns].equals(forecast.samples[columns])
    for scorer in (result, forecast, dv.load(folder)):
        np.testing.assert_allclose(scorer.score(TEST)[RANGES], result.samples[RANGES], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_run_draws_on_the_given_axes_and_keeps_text_as_text(kind, reviewed):
    axes = Figure().subplots()
    assert dv.load(reviewed[1]).plot(kind, ax=axes) is axes
    axes.figure.savefig(io.BytesIO(), format="png", dpi=30)  # as a formula, the name would fail
    texts = [axes.get_title(), *(label.get_text() for label in axes.get_yticklabels())]
    assert kind == "learning_curve" or any(FORMULA in text for text in texts)  # it names nothing
    assert axes.lines and axes.get_xlabel()
    ElementTree.fromstring(svg.svg(chart_of(reviewed[0]._run, kind)))


def test_the_plots_show_the_figures_of_the_tables(reviewed):
    result, _ = reviewed

    def drawn(kind, place):
        return result.plot(kind, Figure().subplots()).lines[place].get_xydata()

    forecast = result.steps["forecast"].samples
    np.testing.assert_allclose(drawn("mape", 0), forecast[["score", "score_change"]])
    index = drawn("classification_instability", -1)
    np.testing.assert_allclose(index, forecast[["score", "disagreement"]])
    np.testing.assert_allclose(drawn("groups", -1)[:, 0], result.groups["expected_churn"])
    churn = dict(drawn("churn_by_threshold", 0))
    assert churn[0.3] == pytest.approx(result.summary["expected_churn"])


def test_without_axes_it_makes_a_figure_that_pyplot_shows(reviewed):
    axes = reviewed[0].plot("mape")
    assert pyplot.gcf() is axes.figure
    pyplot.close(axes.figure)
    with pytest.raises(dv.DiverseError, match="one Matplotlib Axes, not ndarray"):
        reviewed[0].plot("mape", ax=Figure().subplots(2))
    with pytest.raises(dv.DiverseError, match="Did you mean 'decision_curve'"):
        reviewed[0].plot("decision_curves")


@pytest.mark.parametrize(
    ("options", "refused", "reason", "others"),
    [
        ({"target": "amount", "kind": Ridge}, "decision_curve", "is a regression", []),
        (
            {"target": "amount", "kind": Ridge, "groups": "ward"},
            "classification_instability",
            "needs decisions",
            ["groups"],
        ),
        (
            {"target": "amount", "kind": Ridge, "threshold": 1},
            "groups",
            "none were named",
            ["classification_instability"],
        ),
        ({"target": "grade"}, "churn_by_threshold", "more classes", ["classification_instability"]),
        (
            {"test": TEST.drop(columns="ill"), "top_k": 0.1},
            "calibration_instability",
            "needs labels",
            ["classification_instability", "churn_by_threshold"],
        ),
    ],
)
def test_a_kind_that_does_not_apply_names_those_that_do(options, refused, reason, others, tmp_path):
    result = retrained(**options)
    with pytest.raises(dv.DiverseError, match=reason) as raised:
        result.plot(refused)
    offered = re.findall(r"'(\w+)'", str(raised.value).partition("can plot")[2])
    assert set(offered) == {*OF_ANY_SCORE, *others}
    for kind in offered:
        result.plot(kind, Figure().subplots())
    assert "Prediction instability" in plots_in(page_of(result, tmp_path))
    assert result.summary["risk_metrics"] is None
    assert ("score_change" in result.samples) != ("expected_change" in result.samples)


def test_several_labels_have_no_single_score(reviewed):
    forecast = reviewed[0].steps["forecast"]._run
    runs = replace(forecast.rashomon_set, task=MultiLabel(2), labels=None, threshold=None)
    assert kinds_of(replace(forecast, rashomon_set=runs)) == ["groups"]


def test_an_audit_has_no_plots_but_has_the_risk_metrics(tmp_path):
    model = LogisticRegression().fit(TRAIN[FEATURES], TRAIN["ill"])
    options = {"features": FEATURES, "candidates": 4, "rank_features": False, "threshold": 0.3}
    result = dv.audit(model, TRAIN, VAL, TEST, target="ill", **options)
    with pytest.raises(dv.DiverseError, match=r"needs retrainings, which dv\.forecast"):
        result.plot("mape")
    page = page_of(result, tmp_path)
    assert not plots_in(page) and "score_low" not in result.samples
    assert "Brier score" in page and "95% of retrainings" not in page


def test_the_page_has_its_plots_and_without_rows_none_of_single_rows(reviewed, tmp_path):
    of_the_model = ["Calibration instability", "Decision curve", "Changes by threshold"]
    of_the_model.append("Learning curve")
    of_rows = ["Prediction instability", "Classification instability"]
    assert list(plots_in(page_of(reviewed[0], tmp_path))) == [*of_rows, *of_the_model]
    assert list(plots_in(page_of(reviewed[0], tmp_path, rows=False))) == of_the_model
    assert len(plots_in(page_of(retrained(), tmp_path))) == 3
    assert not plots_in(page_of(retrained(test=TEST[:1]), tmp_path, rows=False))
    assert plots_in(page_of(retrained(test=TEST[:1], threshold=0.3), tmp_path))


def test_a_notebook_shows_the_verdict_and_then_the_first_plot(reviewed):
    view = reviewed[0]._repr_html_()
    assert list(plots_in(view)) == ["Prediction instability"]
    assert "will change about" in view.partition("<img")[0]


def test_a_threshold_brings_the_risk_metrics_to_the_main_figures(reviewed):
    result, folder = reviewed
    metrics = result.summary["risk_metrics"]
    auc = roc_auc_score(TEST["ill"] == FORMULA, result.samples["score"])
    assert metrics["auc"] == pytest.approx(auc)
    assert metrics == result.steps["forecast"].summary["risk_metrics"]
    page = (folder / "report.html").read_text("utf-8").partition('<h2 id="plots">')[0]
    low, high = metrics["calibration_slope_range"]
    for text in (page, (folder / "summary.md").read_text("utf-8")):
        assert f"{auc:.3f}" in text and f"retrainings {low:.2f} to {high:.2f}" in text


def test_a_run_that_was_saved_without_the_risk_metrics_gains_them(reviewed, tmp_path):
    folder = shutil.copytree(reviewed[1], tmp_path / "run")
    for path in folder.rglob("summary.json"):
        summary = json.loads(path.read_bytes())
        del summary["risk_metrics"]
        path.write_text(json.dumps(summary))
    assert dv.load(folder).summary["risk_metrics"] == reviewed[0].summary["risk_metrics"]


def test_a_page_is_drawn_without_matplotlib(reviewed, tmp_path):
    code = """
import sys
import diverse_tf as dv
dv.review
result = dv.load(sys.argv[1])
result.report(sys.argv[2]), result._repr_html_()
print("matplotlib" in sys.modules)
"""
    command = [sys.executable, "-c", code, reviewed[1], tmp_path / "page.html"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root)
    assert done.stdout.split() == ["False"]


def test_an_svg_stays_small_and_keeps_an_outlier():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 0.8, (2, 200_000))
    x[0] = y[0] = 1
    series = [
        Series(x, y, Style(BLUE, mark="dots")),
        Series(np.linspace(0, 1, 50), rng.random((500, 50)), MODEL),
    ]
    text = svg.svg(Chart(Axis("x", 0, 1), Axis("y", 0, 1), series))
    top, right = re.search(r'd="M\d+ (\d+)V\d+H(\d+)', text).groups()
    assert f"M{right} {top}h0" in text
    assert len(text) < 60_000


@pytest.mark.parametrize(
    ("axis", "texts"),
    [
        (Axis("", 0, 0.3, "share"), ["0%", "5%", "10%", "15%", "20%", "25%", "30%"]),
        (Axis("", 0, 2.08, "count"), ["0", "1", "2"]),
        (Axis("", -1200, 4000), ["-1,000", "0", "1,000", "2,000", "3,000", "4,000"]),
        (Axis("", 340, 6700, "count", is_log=True), ["500", "1,000", "2,000", "5,000"]),
        (Axis("", 0.006, 0.04, "share", is_log=True), ["0.7%", "1%", "1.5%", "2%", "3%"]),
    ],
)
def test_ticks_are_round(axis, texts):
    assert list(svg.tick_texts(axis).values()) == texts


def test_a_logarithmic_axis_gives_equal_factors_equal_lengths():
    shares = Axis("", 10, 1000, is_log=True).share_of_length([10, 100, 1000])
    np.testing.assert_allclose(shares, [0, 0.5, 1])
