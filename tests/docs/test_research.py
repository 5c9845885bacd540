import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from tests import loans
from tests.docs.examples import run_examples


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_the_pages_for_researchers(lender, monkeypatch):
    monkeypatch.setattr("diverse_tf.search.cma_es._EVALUATIONS_PER_DIMENSION", 2)
    lender.save("model.keras")
    pairs = {name: loans.arrays(name) for name in loans.TABLES}
    arrays = {f"{k}_{name}": a for name in pairs for k, a in zip("xy", pairs[name], strict=True)}
    np.savez("data.npz", **arrays)
    names = {"dv": dv, "model": lender, **pairs, **arrays}
    assert len(run_examples("docs/tasks/search.md", {**names}, "Sweeps")["table"]) == 6
    np.savez("data.npz", **{k: 255 * a if k[0] == "x" else a for k, a in arrays.items()})
    loans.TABLES["test"][loans.NUMBERS].to_csv("new.csv", index=False)
    assert run_examples("docs/reference/options.md", {**names})["result"].summary["members"]
    names |= {
        "x": arrays["x_test"][[np.argmin(abs(lender(arrays["x_test"]) - 0.5))]],
        "z": np.ones(8),
    }
    assert (
        run_examples("docs/tasks/search.md", {**names}, "Flipping one decision")["flips"]
        .table["flipped"]
        .all()
    )
    assert run_examples("docs/reference/keras.md", {**names})["m"].sites
    renamed = {"debt": "is_a", "years": "is_b"}
    names |= {
        k: (t[loans.NUMBERS].rename(columns=renamed), pairs[k][1]) for k, t in loans.TABLES.items()
    }
    models = dict(zip(("forest", "boost", "net"), loans.fitted_models().values(), strict=True))
    val = loans.TABLES["val"]
    pd.DataFrame({"a": [3, 2], "b": [1, 2.5]}).to_csv("importances.csv", index=False)
    named = run_examples(
        "docs/tasks/rank-features.md",
        names | models | {"x": val[loans.NUMBERS], "y": val["approved"]},
    )
    assert set(named["result"].features["feature"]) == {"income", "city"}
