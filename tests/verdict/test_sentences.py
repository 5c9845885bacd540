"""No sentence says what the figures beside it contradict, and each piece of advice can be taken."""

import html
import re

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from scipy.special import expit
from sklearn.ensemble import BaggingClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import ExtraTreeClassifier

import diverse_tf as dv
from diverse_tf.cli import main
from diverse_tf.data.options import declared
from diverse_tf.report.case_columns import Scores, figure_columns
from diverse_tf.report.words.advice import advice
from diverse_tf.report.words.groups import describe_each_grouping
from tests.report.made import compared, world
from tests.verdict.made import COLUMNS, QUICK, linear, page_of, review, splits
from tests.verdict.test_broken_reviews import FAULTS


@pytest.mark.parametrize(("centre", "is_reversed"), [(-5, True), (-1.3, False)])
def test_a_group_that_is_worse_off_only_at_like_scores_is_named(centre, is_reversed):
    rng = np.random.default_rng(0)
    is_near = rng.random(6000) < 0.5
    logits = np.where(is_near, rng.normal(0, 1, 6000), rng.normal(centre, 2, 6000))
    others = [logits + rng.normal(0, np.where(is_near, 0.2, 0.45)) for _ in range(8)]
    labels, groups = rng.random(6000) < expit(logits), np.where(is_near, "near", "far")
    run = compared([logits, *others], labels * 1, groups={"g": groups})._run
    [said] = describe_each_grouping(run)
    assert ("the difference reverses" in said) == is_reversed and "difference remains" not in said
    assert ("By g, no difference" in said) != is_reversed and "it is higher for 'far'" in said
    assert "Look into the group 'far' (g)." in [step.step for step in advice(run)]


def test_the_equally_good_models_give_a_lower_bound_and_no_worst_case():
    tables = splits(400, train_rows=400, slope=2)
    model = KNeighborsClassifier(15).fit(tables[0][COLUMNS], tables[0]["y"])
    summary = review(tables, model, epsilon=0.002, resample=True).summary
    assert 0 < summary["ambiguity"] < summary["expected_churn"]
    assert "worst" not in summary["verdict"] and "lower bound" in summary["verdict"]
    assert "retrainings do not count as equally good" in summary["verdict"]


@pytest.mark.parametrize("rule", [{}, {"top_k": 50}])
def test_a_rows_range_covers_every_retraining(rule):
    tables = [table.assign(y=table["a"] + (table["y"] == "yes")) for table in splits(300, 0, 500)]
    model = LGBMRegressor(n_estimators=30, verbose=-1, n_jobs=1)
    result = review(tables, model.fit(tables[0][COLUMNS], tables[0]["y"]), **rule)
    runs = result.steps["forecast"].rashomon_set.predictions
    assert len(result.rashomon_set.retrainings) < len(runs) / 2
    every = np.concatenate([runs, result.rashomon_set.predictions])
    ends = np.column_stack([every.min(axis=0), every.max(axis=0)])
    for table in (result.samples, result.score(tables[2][COLUMNS])):
        np.testing.assert_allclose(table[["lowest", "highest"]], ends, atol=1e-5)
        if rule:
            ranks = (-every).argsort(axis=1, kind="stable").argsort(axis=1) + 1
            assert (table["worst_rank"] >= ranks.max(axis=0)).all()
    for told in (result.explain(row=7, flip=False), result.explain(case=tables[2][7:8])):
        assert told.data["score_range"] == pytest.approx(ends[7], abs=1e-5)
    cells = figure_columns(result._run, Scores.of(result._run))["lowest"].cells
    np.testing.assert_allclose(np.array(cells.texts, float)[cells.codes], ends[:, 0], atol=0.00501)


def test_a_new_version_that_fails_the_rule_is_not_called_as_accurate(tmp_path):
    (_, logits, labels), (_, val_logits, val_labels) = world(), world(seed=1)

    def versions(logits, scale=1):
        return {"old": expit(scale * logits), "new": expit(2 * logits + 0.1)}

    rows = {"test": (None, labels), "val": (versions(val_logits), val_labels)}
    with pytest.warns(dv.DiverseWarning):
        result = dv.compare(versions(logits), **rows)
        other = dv.compare(versions(logits, 1.1), (None, labels))
    said = result.summary["verdict"]
    assert said.startswith("On the validation cases, 'new' is not good enough: its error score")
    assert "either is more accurate" not in said
    assert advice(result._run)[0].step == "Do not replace the model yet."
    signed = r"“new” \(SHA-256 (\w+), of its predictions"
    hashes = {re.search(signed, page_of(own, tmp_path))[1] for own in (result, other)}
    assert len(hashes) == 1


def named_options(text):
    """The flags and the keywords that a text advises, by the command that its sentence names."""
    text = html.unescape(re.sub(r"<(style|script).*?</\1>|<[^>]+>", " ", text, flags=re.DOTALL))
    for sentence in re.split(r"(?<=\.)\s", " ".join(text.split())):
        command = re.search(rf"diverse ({'|'.join(main.commands)})", sentence)
        flags = re.findall(r"(?<![\w-])--[a-z][\w-]*", sentence)
        keywords = re.findall(r"[( ](\w+)=[^ ]*\)", sentence)
        yield command[1] if command else "review", flags, keywords


@pytest.mark.parametrize("fault", [*FAULTS, None])
def test_every_option_that_a_review_names_is_one_that_its_command_has(fault, tmp_path):
    if fault:
        tables, model, options = fault(np.random.default_rng(0))
    else:
        tables, model, options = (
            splits(train_rows=400),
            None,
            {"goals": "stability", "retrainings": 16},
        )
        options["resample"] = False
        model = BaggingClassifier(ExtraTreeClassifier(max_depth=4), 3, random_state=0)
        model.fit(tables[0][COLUMNS], tables[0]["y"])
    result = review(tables, model, **options)
    text = page_of(result, tmp_path) + repr(result)
    assert fault or "--distil" in text
    for command, flags, keywords in named_options(text):
        assert set(flags) <= {flag for own in main.commands[command].params for flag in own.opts}
        assert not keywords or set(keywords) <= set(declared(getattr(dv, command).options))


def test_after_a_skipped_forecast_a_change_is_refused_with_that_cause():
    tables = splits(300)
    result = review(tables, linear(splits(seed=1, shift=2)[0]))
    with pytest.raises(dv.DiverseError, match=r"forecast was skipped.*--refit") as refusal:
        result.explain(row=0, changeable="a")
    assert "diverse review" not in str(refusal.value)


def test_an_audit_of_refits_advises_only_options_of_an_audit():
    tables = splits(300, train_rows=300)
    model = KNeighborsClassifier(15).fit(tables[0][COLUMNS], tables[0]["y"])
    with pytest.raises(dv.DiverseError, match="diverse review takes your own training"):
        dv.audit(lambda x: model.predict_proba(x), *tables, target="y", features=COLUMNS)
    refitted = dv.audit(model, *tables, target="y", candidates=QUICK["candidates"], epsilon=0.5)
    with pytest.raises(dv.DiverseError, match="but no other kind"):
        refitted.flip([0])
