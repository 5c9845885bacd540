import json
from xml.etree import ElementTree

import numpy as np
import pytest

import diverse_tf as dv
from tests.cli.test_commands import diverse
from tests.loans import loan_audit

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

Y = np.arange(200) % 2
GROUPS = np.repeat(["a\x07<", "b", "tiny"], [100, 90, 10])


def compared(changed, y=Y, **options):
    """Of two models, which differ on these rows."""
    other = np.where(np.isin(np.arange(200), changed), 1 - Y, Y)
    return dv.compare({"old": Y, "new": other}, (None, y), **{"groups": GROUPS, **options})


def values(result, **limits):
    return result.check(**limits).table["value"].dropna().tolist()


def test_figures_overall_for_the_worst_group_and_between_groups():
    result = compared([0, 100, 102, 104, *range(190, 200)])
    limits = {"ambiguity": 0.07, "worst_group.ambiguity": 0.04, "gap.selection_rate": 0}
    assert values(result, max=limits) == pytest.approx([0.07, 3 / 90, 0])
    assert values(result, min={"worst_group.ambiguity": 0, "changes.changed": 1}) == [0.01, 14]
    assert result.check(max=limits, min={"reference_accuracy.test": 1})
    assert not result.check(max=limits | {"ambiguity": 0.069})


def test_with_a_baseline_the_limits_are_on_the_rise(loans):
    now, then = compared(range(10)), compared(range(4))
    assert values(now, max={"ambiguity": 0}, baseline=then) == pytest.approx([0.03])
    assert now.check(max={"ambiguity": 0.03}, baseline=then)
    assert not now.check(max={"worst_group.ambiguity": 0.05}, baseline=then)
    assert "They differ: source" in str(now.check(max={"ambiguity": 1}, baseline=loans))
    assert not now.check(max={"gap.error_rate": 1}, baseline=compared([1], groups=None))


@pytest.mark.parametrize(
    "figure", ["expected_churn", "reference_accuracy.val", "worst_group.prediction_range"]
)
def test_a_missing_figure_fails_on_either_side(figure):
    result = compared([1])
    for check in (result.check(max={figure: 1}), result.check(min={figure: 0})):
        assert not check and "is missing" in str(check)


def test_a_set_without_other_members_never_passes(lender):
    empty = loan_audit(lender, epsilon=0, z0=[9, 9], candidates=2)
    alone = compared([1], val=({"old": Y, "new": np.where(np.arange(200) < 40, 1 - Y, Y)}, Y))
    for result in (empty, alone):
        assert not result.check(max={"ambiguity": 1}).table["passed"].iloc[-1]
        assert not result.check(max={"worst_group.ambiguity": 1})
        said = "'new' decides" if result.summary["changes"] else "says nothing about this decision"
        assert said in " ".join(str(result.explain(row=0, flip=False)).split())


def test_a_caveat_that_undoes_the_audit_fails_unless_it_is_allowed():
    result = compared([1], y=np.arange(200) // 2 % 2)
    assert "--allow near_chance" in str(check := result.check(max={"ambiguity": 1})) and not check
    assert result.check(max={"ambiguity": 1}, allow="near_chance")


@pytest.mark.usefixtures("undrawn")
def test_the_command_exits_by_the_result_and_writes_for_ci(tmp_path):
    compared(range(10), out=(run := tmp_path / "run"))
    assert diverse("check", run, "--max", "ambiguity = 5%, discrepancy=.05").exit_code == 0
    flags = "--max=ambiguity=0.1", "--max=worst_group.ambiguity=0.09", "--json"
    done = diverse("check", run, *flags, "--junit", tmp_path / "out.xml")
    assert done.exit_code == 1 and json.loads(done.stdout)["passed"] is False
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    [failure] = suite.iter("failure")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "1")
    assert "0.1 for 'a\\x07<'" in failure.get("message")
    for limit, message in {
        "ambiguty=0.1": "Did you mean 'ambiguity'",
        "worst_group.ambiguty=0.1": "Did you mean 'ambiguity'",
        "ambiguity=10": "is a share",
        "ambiguity=0,1": "decimal point",
        "ambiguity=nan": "must be a number",
        "rows=1": "one of 'test'",
        "": "Give a limit",
    }.items():
        done = diverse("check", run, "--max", limit)
        assert done.exit_code == 2 and message in done.output, done.output
