"""One small run of each kind that format 4 added.

At a release, `python -m tests.runs.kinds` saves those that the current format lacks. Run it in the
venv of `make test-oldest`, since scikit-learn cannot use the models of its later versions.
"""

from pathlib import Path

import statsmodels.formula.api as smf
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from diverse_tf.runs.migrations import FORMAT
from tests import loans

TABLES = {
    name: table[:200].drop(columns="region").assign(approved=(table["approved"] == "yes") * 1)
    for name, table in loans.TABLES.items()
}
TRAIN, TEST = TABLES["train"], TABLES["test"]
ROLES = {"target": "approved", "ids": "id", "groups": "sex", "progress": False}
REVIEW = {**ROLES, "favourable": 1, "retrainings": 4, "candidates": 4, "goals": []}

_NEVER_READ = ("*.html", "*.md", "*.png", ".lock")


def _fitted(model, rows=TRAIN):
    return model.fit(rows[loans.NUMBERS], rows["approved"])


def _trees(rows=TRAIN):
    return _fitted(LGBMClassifier(n_estimators=8, min_child_samples=3, verbose=-1), rows)


def logit():
    return smf.logit("approved ~ income + debt + years", TRAIN).fit(disp=0)


def one_table(out):
    dv.review(_fitted(LogisticRegression()), TRAIN, **REVIEW, out=out)


def without_val(out):
    dv.review(_fitted(LogisticRegression()), TRAIN, test=TEST, **REVIEW, out=out)


def update(out):
    options = REVIEW | {"goals": ["stability"], "learning_curve": True}
    dv.review(_trees(), **TABLES, **options, previous=_trees(TRAIN[:150]), out=out)


def two_versions(out):
    models = {"old": _trees(TRAIN[:150]), "new": _trees()}
    dv.compare(models, **TABLES, **ROLES, retrainings=4, out=out)


def exact(out):
    dv.audit(_fitted(LogisticRegression()), **TABLES, **ROLES, method="exact", out=out)


def statsmodels(out):
    dv.review(logit(), **TABLES, **REVIEW, out=out)


KINDS = (one_table, without_val, update, two_versions, exact, statsmodels)

if __name__ == "__main__":
    for kind in KINDS:
        folder = Path(__file__).with_name(f"format_{FORMAT}") / kind.__name__
        if not folder.exists():
            kind(folder)
            for pattern in _NEVER_READ:
                for path in folder.rglob(pattern):
                    path.unlink()
