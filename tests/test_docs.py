"""The examples of the pages by task run as they are written."""

import json
import re
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from tests import digits, estimators, loans, torch_zoo
from tests.cli.test_commands import diverse
from tests.cli.test_compare import predictions
from tests.data.test_folders import write_digits
from tests.retraining.test_refit import forest

ROOT = Path(__file__).parents[1]


def run_examples(page, names, section=None):
    text = (ROOT / page).read_text(encoding="utf-8")
    text = text.partition(f"\n## {section}\n")[2].partition("\n## ")[0] if section else text
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, names)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            if program == "diverse" and arguments[0] != "demo":  # the demo has its own test
                done = diverse(*arguments)
                assert done.exit_code == 0, (line, done.output)
    return names


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("diverse_tf.search.cma_es._EVALUATIONS_PER_DIMENSION", 3)
    monkeypatch.setattr("diverse_tf.steps.forecast.MOST_UNASKED", 4)


def test_the_pages_on_tables(undrawn):
    (lender := loans.compiled_lender()).save("model.keras")
    for name, table in loans.TABLES.items():
        table.to_csv(f"{name}.csv", index=False)
    pd.concat(t.assign(part=name) for name, t in loans.TABLES.items()).to_excel("loans.xlsx")
    Path("steps.py").write_text(f"encode = lambda table: table[{loans.NUMBERS}]")
    names = {"model": lender, "encode": lambda table: table[loans.NUMBERS], **loans.TABLES}
    assert len(run_examples("docs/tables.md", names)["result"].features) == 3
    config = re.findall(
        "```toml(.*?)```", (ROOT / "docs/auditing.md").read_text("utf-8"), re.DOTALL
    )
    Path("diverse.toml").write_text(*config)
    flags = "--config diverse.toml --id id --candidates 2 --out configured"
    diverse("audit", "model.keras", *flags.split())
    assert dv.load("configured").summary["method"] == "aimed"
    named = run_examples("docs/equally-good.md", {"model": lender, "dv": dv, **loans.TABLES})
    assert named["result"].summary["guards"] and dv.load("calls").summary["selection"]
    assert run_examples("docs/one-table.md", {**loans.TABLES})["result"].summary["folds"] == 5
    named = run_examples("docs/forecasting.md", {"model": lender, "dv": dv, **loans.TABLES})
    assert named["result"].summary["expected_churn"] == dv.load("next").summary["expected_churn"]


def test_the_page_on_plots():
    tables = {name: table[[*loans.NUMBERS, "approved"]] for name, table in loans.TABLES.items()}
    model = LogisticRegression().fit(tables["train"][loans.NUMBERS], tables["train"]["approved"])
    named = run_examples("docs/plots.md", {"model": model, **tables})
    named["plt"].close("all")
    assert Path("instability.png").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_the_readme_and_the_page_on_reviews(monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    monkeypatch.setattr("diverse_tf.workflows.review_time.Search.candidates", 4)
    (lender := loans.compiled_lender()).save("model.keras")
    tables = {name: table.drop(columns="region") for name, table in loans.TABLES.items()}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    (table := tables["train"]).to_csv("table.csv", index=False)
    model = LogisticRegression().fit(table[loans.NUMBERS], table["approved"])
    skops.io.dump(model, "model.skops")
    own = {"model": model, "table": table, "network": lender, "build_and_fit": forest, **tables}
    result = run_examples("README.md", own)["result"]
    assert (len(result.features), len(result.steps)) == (3, 4) and Path("review.html").exists()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("tracked").resolve().as_uri())
    for name in ("MLFLOW_ALLOW_FILE_STORE", "MLFLOW_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "true")
    named = run_examples("docs/reviewing.md", {})
    logged = named["mlflow"].last_active_run().data.metrics["expected_churn"]
    assert len(named["result"].steps) == 4 and logged == named["result"].summary["expected_churn"]
    (new := tables["test"].drop(columns="approved")).to_csv("new.csv", index=False)
    assert run_examples("docs/explaining.md", {"new": new})["told"].data["change"]["values"]


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_the_pages_for_researchers(lender, monkeypatch):
    monkeypatch.setattr("diverse_tf.search.cma_es._EVALUATIONS_PER_DIMENSION", 2)
    lender.save("model.keras")
    pairs = {name: loans.arrays(name) for name in loans.TABLES}
    arrays = {f"{k}_{name}": a for name in pairs for k, a in zip("xy", pairs[name], strict=True)}
    np.savez("data.npz", **arrays)
    names = {"dv": dv, "model": lender, **pairs, **arrays}
    assert len(run_examples("docs/searches.md", {**names}, "Sweeps")["table"]) == 6
    np.savez("data.npz", **{k: 255 * a if k[0] == "x" else a for k, a in arrays.items()})
    loans.TABLES["test"][loans.NUMBERS].to_csv("new.csv", index=False)
    assert run_examples("docs/auditing.md", {**names})["result"].summary["members"]
    names |= {
        "x": arrays["x_test"][[np.argmin(abs(lender(arrays["x_test"]) - 0.5))]],
        "z": np.ones(8),
    }
    assert (
        run_examples("docs/searches.md", {**names}, "Flipping one decision")["flips"]
        .table["flipped"]
        .all()
    )
    assert run_examples("docs/models.md", {**names})["m"].sites
    renamed = {"debt": "is_a", "years": "is_b"}
    names |= {
        k: (t[loans.NUMBERS].rename(columns=renamed), pairs[k][1]) for k, t in loans.TABLES.items()
    }
    models = dict(zip(("forest", "boost", "net"), loans.fitted_models().values(), strict=True))
    val = loans.TABLES["val"]
    pd.DataFrame({"a": [3, 2], "b": [1, 2.5]}).to_csv("importances.csv", index=False)
    named = run_examples(
        "docs/ranking.md", names | models | {"x": val[loans.NUMBERS], "y": val["approved"]}
    )
    assert set(named["result"].features["feature"]) == {"income", "city"}


@pytest.mark.usefixtures("undrawn")
def test_the_page_on_pytorch(monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    monkeypatch.setattr("diverse_tf.workflows.review_time.Search.candidates", 4)
    for name, table in loans.TABLES.items():
        table.drop(columns="region").to_csv(f"{name}.csv", index=False)
    Path("net.py").write_text("from tests.torch_zoo import trained\nnet = trained('mlp')")
    named = run_examples("docs/pytorch.md", {"splits": map(torch_zoo.tensors, loans.TABLES)})
    found = named["result"]
    assert found.summary["expected_churn"] and Path("reviewed/member_0.safetensors").exists()
    expected = found.rashomon_set.probabilities[0, :, 1]
    np.testing.assert_allclose(torch_zoo.chances(named["other"]), expected, atol=1e-5)


@pytest.mark.usefixtures("undrawn")
def test_the_page_on_statsmodels(monkeypatch):
    monkeypatch.setattr("diverse_tf.workflows.review_time.Search.candidates", 4)
    tables = {
        name: table.assign(
            defaulted=(table["approved"] == "no").astype(int),
            purpose=table["job"],
            amount=np.exp(table["debt"]),
            age=table["income"],
        )
        for name, table in loans.WITH_JOB.items()
    }
    for name, table in (*tables.items(), ("new", tables["test"])):
        table.to_csv(f"{name}.csv", index=False)
    Path("models.py").write_text(
        "import pandas as pd, statsmodels.formula.api as smf\n"
        "results = smf.logit('defaulted ~ purpose + age', pd.read_csv('train.csv')).fit()"
    )
    assert run_examples("docs/statsmodels.md", tables)["review"].summary["expected_churn"]


def test_every_page_is_in_the_site_and_has_its_examples_run():
    tests, site, rules = (
        path.read_text("utf-8") for path in (Path(__file__), ROOT / "mkdocs.yml", ROOT / "Makefile")
    )
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        name, text = page.relative_to(ROOT).as_posix(), page.read_text("utf-8")
        assert f"- {name}\n" in site
        if re.search("^(```python|diverse )", text, re.MULTILINE):
            assert re.search(rf'run_examples\(\s*"{name}"', tests), name
        for target in re.findall(r"(?:^|`)make ([a-z][\w-]+)", text, re.MULTILINE):
            assert f"\n{target}:" in rules, (name, target)
    listed = re.findall(
        r"^::: diverse_tf\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE
    )
    assert sorted(listed) == sorted(dv.__all__)


@pytest.mark.usefixtures("loans")
def test_act_on_an_audit(loan_folder):
    shutil.copytree(loan_folder, "run")
    new = loans.TABLES["test"].drop(columns="approved")
    new.to_csv("new.csv", index=False)
    assert len(run_examples("docs/acting.md", {"new": new})["to_review"])
    assert Path("run/member_3.keras").exists()


@pytest.mark.usefixtures("undrawn")
def test_find_a_better_model_and_gate_a_release(lender, monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    monkeypatch.setattr("diverse_tf.models.keras.training.retrainer._DISTIL_STEPS", (20, 20))
    lender.save("model.keras"), lender.save("old.keras")
    for name, table in loans.TABLES.items():
        table.to_csv(f"{name}.csv", index=False)
    given = {"model": loans.compiled_lender(), "old": lender, **loans.TABLES}
    run_examples("docs/improving.md", dict(given))
    assert run_examples("docs/fairer.md", {**loans.TABLES})["fairer"].summary["limit"]["is_ratio"]
    named = run_examples("docs/steadier.md", dict(given))
    assert len(named["steady"].trade_off) == 2 and Path("fairer/record.html").exists()
    job = (ROOT / "docs/checking.md").read_text(encoding="utf-8").partition("```yaml")[2]
    commands = re.findall(r"^ +(diverse .*)", job.replace("\\\n", ""), re.MULTILINE)
    assert len(commands) == 4
    for command in commands:
        if "--baseline" in command:
            shutil.copytree("audit", "released/audit")
        done = diverse(*shlex.split(command)[1:], *["--candidates=16"] * ("--target" in command))
        assert done.exit_code == 0, done.output
    assert "00712" not in Path("shared.html").read_text(encoding="utf-8")
    assert "<testcase" in Path("audit.xml").read_text(encoding="utf-8")
    run_examples("docs/checking.md", {"dv": dv})


def test_audit_an_image_model(mlp):
    model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), mlp])
    model.save("model.keras")
    names = {"model": model, "scanner": np.resize(["old", "new"], len(digits.TEST[1]))}
    for name, (x, y) in {"train": digits.TRAIN, "val": digits.VAL, "test": digits.TEST}.items():
        names |= {f"x_{name}": (255 * x).astype("uint8").reshape(-1, 8, 8), f"y_{name}": y}
    write_digits(Path("scans"))
    run_examples("docs/images-and-text.md", names, "Images")
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert '"image":[["data:image/png' in page and 'class="patches"' in page and "film_1" in page


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_audit_a_text_model():
    words = np.random.default_rng(0).choice(["good", "poor", "<b>film", "a", "plot"], (160, 5))
    table = pd.DataFrame({"source": "made up", "text": [" ".join(own) for own in words]})
    table.assign(positive=(words == "good").any(axis=1) * 1).to_csv("sentences.csv", index=False)
    summary = run_examples("docs/images-and-text.md", {}, "Text")["result"].summary
    assert (summary["sites"], summary["ranking"]) == (2, None)
    [index] = re.findall('application/json">(.*)</script>', Path("run/report.html").read_text())
    quotes = json.loads(index)["columns"]["value 0"][0]
    assert quotes and {*quotes} <= {*table["text"]} and "<b>" not in index


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_audit_transfer_learning(monkeypatch):
    layers = keras.layers.Conv2D(32, 28, 28), keras.layers.Flatten()
    monkeypatch.setattr(keras.applications, "ResNet50V2", lambda **_: keras.Sequential([*layers]))
    for folder in write_digits(Path("xrays"), 100).glob("*/[2-9]"):
        shutil.rmtree(folder)
    result = run_examples("docs/images-and-text.md", {}, "Transfer learning")["result"]
    assert result.summary["sites"] == 1 and result.samples["file"][0].startswith("0/")


@pytest.mark.filterwarnings("ignore:There are no validation rows")
def test_compare_models(lender):
    (old, new), table = loans.versions(lender, 2).values(), predictions("test")
    old.save("old.keras"), new.save("new.keras")
    loans.TABLES["test"].to_csv("test.csv", index=False)
    table.to_csv("predictions.csv", index=False)
    names = {"old": old, "new": new, "test": loans.TABLES["test"], "predictions": table}
    names |= {"p_a": table["linear"], "p_b": table["bayes"], "p_c": table["forest"]}
    result = run_examples("docs/comparing.md", names | {"y": table["approved"]})["result"]
    assert result.summary["ambiguity"] == dv.load("seeds").summary["ambiguity"] > 0
    assert len(dv.load("versions").changes) == 1 + 2 + 3 + 6


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_the_page_on_estimators(monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    monkeypatch.setattr("diverse_tf.workflows.review_time.Search.candidates", 4)
    skops.io.dump(pipeline := estimators.fitted("logistic"), "model.skops")
    for name, table in estimators.FULL.items():
        table.to_csv(f"{name}.csv", index=False)
    result = run_examples("docs/estimators.md", {"pipeline": pipeline, **estimators.FULL})["result"]
    assert result.summary["ambiguity"] == dv.load("model-review").summary["ambiguity"] > 0


def test_add_a_search(lender):
    names = {"model": lender, "__name__": __name__, **{n: loans.arrays(n) for n in loans.TABLES}}
    assert run_examples("docs/architecture.md", names)["result"].summary["members"] > 0


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for link, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / link if link else page
            assert target.exists(), (page.name, link)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [title.lower().replace(" ", "-") for title in titles], page.name


def test_the_page_on_updates():
    named = run_examples("docs/updates.md", {**loans.TABLES})
    assert named["update"].summary["way"] == "joined"
    assert type(named["deployed"]) is type(named["new"])


def test_the_page_on_replacing():
    train = loans.TABLES["train"]
    old, new = (
        LogisticRegression().fit(rows[loans.NUMBERS], rows["approved"])
        for rows in (train[:330], train)
    )
    skops.io.dump(old, "old.skops")
    skops.io.dump(new, "new.skops")
    for name, table in loans.TABLES.items():
        table.to_csv(f"{name}.csv", index=False)
    named = run_examples("docs/replacing.md", {"old": old, "new": new, **loans.TABLES})
    assert named["update"]["changed"] == dv.load("update").summary["update"]["changed"] > 0
