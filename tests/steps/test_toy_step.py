"""A step from outside the package, with its own file and section, needs only its registration."""

import json
import shutil

import pytest

import diverse_tf as dv
from diverse_tf.errors import caveat
from diverse_tf.report.sections.registry import SECTIONS
from diverse_tf.report.sections.section import Section
from diverse_tf.report.templating import environment
from diverse_tf.steps.registry import ADDED_STEPS, register
from diverse_tf.steps.step import FindingStep
from tests.estimators import light
from tests.loans import NUMBERS, TABLES

pytestmark = pytest.mark.usefixtures("undrawn")


class SpotCheck(FindingStep):
    """Draws a few of the contested rows, for a person to look at."""

    name = "spot_check"
    needs = ("search",)
    files = ("spot_check.json",)
    is_required = False
    count = 3

    def __init__(self, context):
        self.context = context

    def provenance(self):
        return {"settings": {"spot_checks": self.count}}

    def run(self, work):
        samples = work.results["search"].run.rashomon_set.samples
        contested = samples.index[samples["disagreement"] > 0]
        if len(contested) < self.count:
            raise dv.DiverseError("Too few rows are contested.")
        caveat("spot_check", "A <few> rows say little.", is_warned=True)
        return work.rng.choice(contested, self.count, replace=False).tolist()

    def facts(self, value):
        return {"spot_checked": len(value)}

    @classmethod
    def save(cls, value, folder):
        (folder / "spot_check.json").write_text(json.dumps(value))

    @classmethod
    def load(cls, folder, summary):
        if "spot_checked" in summary:
            return json.loads((folder / "spot_check.json").read_text())
        return None


class SpotCheckSection(Section):
    anchor = "spot"
    title = "Spot check"

    def values(self, run, with_rows):
        drawn = run.findings.get("spot_check")
        return {"drawn": drawn} if drawn and with_rows else None

    def template(self):
        return environment().from_string('<h2 id="spot">Look at {{ drawn }} of {{ rows }}</h2>')


@pytest.fixture(autouse=True)
def registered():
    register(SpotCheck)
    SECTIONS.append(SpotCheckSection())
    yield
    SECTIONS.pop()
    del ADDED_STEPS["spot_check"]


def review(**options):
    model = light().fit(TABLES["train"][NUMBERS], TABLES["train"]["approved"])
    sizes = {"candidates": 8, "retrainings": 4, "goals": [], "epsilon": 0.05, "progress": False}
    return dv.review(model, **TABLES, target="approved", **sizes | options)


def drawn(result):
    return result._run.findings["spot_check"]


def test_it_is_run_shown_saved_and_loaded(tmp_path, monkeypatch):
    result = review(out=tmp_path / "run")
    assert (result.samples["disagreement"][drawn(result)] > 0).all()
    assert result.summary["spot_checked"] == len({*drawn(result)}) == 3
    assert "spot_check" in [entry["code"] for entry in result.summary["caveats"]]
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert f"Look at {drawn(result)} of 400" in page and '<a href="#spot">Spot check</a>' in page
    assert "A &lt;few&gt; rows" in page

    dv.load(tmp_path / "run").save(tmp_path / "copy")
    shutil.rmtree(tmp_path / "run")
    assert drawn(dv.load(tmp_path / "copy")) == drawn(result) == drawn(review())
    assert (tmp_path / "copy/report.html").read_text("utf-8") == page
    assert drawn(review(seed=1)) != drawn(result)

    monkeypatch.setattr(SpotCheck, "run", None)
    assert drawn(review(out=tmp_path / "copy")) == drawn(result)
    monkeypatch.setattr(SpotCheck, "count", 4)
    with pytest.raises(dv.DiverseError, match="differs in 'spot_checks'"):
        review(out=tmp_path / "copy")


def test_its_failure_skips_it_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(SpotCheck, "count", 1000)
    skipped = review(out=tmp_path).summary["review"]["skipped"]
    assert skipped["spot_check"] == "Too few rows are contested."
    assert "Skipped spot_check: Too few" in (tmp_path / "report.html").read_text("utf-8")
    assert "spot_check" not in dv.load(tmp_path)._run.findings


def test_a_file_of_the_users_is_not_overwritten_and_a_name_is_taken_once(tmp_path):
    (tmp_path / "spot_check.json").write_text("mine")
    with pytest.raises(dv.DiverseError, match=r"already holds 'spot_check\.json'"):
        review(out=tmp_path)
    with pytest.raises(dv.DiverseError, match="a step named 'ranking' already"):
        register(type("Another", (SpotCheck,), {"name": "ranking"}))
