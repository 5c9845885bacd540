import json

import numpy as np
import pytest

import diverse_tf as dv
from tests import made
from tests.cli.test_commands import diverse
from tests.loans import NUMBERS, TABLES

TEST = TABLES["test"]


def said(explanation):
    return " ".join(str(explanation).split())


def test_a_row_that_no_member_flips_is_not_called_arbitrary(loans, loan_folder):
    line = loans.samples.query("disagreement == 0").nsmallest(1, "reference_probability").iloc[0]
    done = diverse("explain", loan_folder, "--id", f" {line['id']}", "--json")
    data, words = json.loads(done.stdout), " ".join(done.stderr.split())
    assert (data["row"], data["disagreement"]) == (line["row"], 0)
    assert data["flip"]["flipped"] and data["flip"]["cheaper_than"] > 0.5
    assert "is not contested" in words and "no sign that this one could have gone" in words
    assert "as good as yours" not in words and "arbitrary" not in words


def test_flips_go_by_id_and_rank_as_they_cost(loans):
    ids = TEST["id"][::-13].tolist()
    flips = loans.flip(ids=ids, epsilon=5)
    table = flips.table
    assert table["id"].tolist() == TEST["id"].iloc[table["row"]].tolist() == ids
    assert table["cheaper_than"].corr(table["loss_increase"], method="spearman") < -0.8
    x = TEST[NUMBERS].to_numpy()[[row := table["row"][0]]]
    assert (flips.export(row)(x)[0, 0] > 0.5) != loans.samples["reference_class"][row]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"id": 700}, "No test row has the id '700'. Did you mean '00700'"),
        ({"id": "nobody"}, "There are '00700', '00701', '00702' and 397 more"),
        ({"row": 400}, "from 0 to 399"),
        ({}, "either by its id"),
    ],
)
def test_an_id_is_never_taken_for_a_row(loans, asked, message):
    with pytest.raises(dv.DiverseError, match=message):
        loans.explain(**asked)


@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
def test_an_id_that_several_rows_have_is_refused():
    result = dv.compare({"a": [0.2, 0.6, 0.9], "b": [0.3, 0.4, 0.8]}, ids=[7, 8, 7])
    assert result.explain(8.0).data["score_range"] == pytest.approx([0.4, 0.6])
    with pytest.raises(dv.DiverseError, match="The rows 0, 2 all have"):
        result.explain(7)


def test_without_ids_the_id_is_the_row(result):
    data, found = result.explain("5", flip=False).data, result.rashomon_set
    assert data["row"] == 5 and data["score"] == found.reference[5].max()


@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
def test_a_quantity_and_several_labels():
    options = {"method": "rays", "candidates": 4, "rank_features": False}
    result = dv.audit(*made.friedman(), **options)
    explanation, line = result.explain(3), result.samples.iloc[3]
    assert explanation.data["score_range"] == [line["lowest"], line["highest"]]
    assert explanation.data["flip"] is None and "Your model predicts" in said(explanation)
    result = dv.audit(*made.tagged(), **options)
    line = result.samples.loc[result.samples["disagreement"].idxmax()]
    label = np.argmax(line.filter(regex="^disagreement_"))
    explanation = result.explain(row=int(line["row"]), flip=False)
    assert explanation.data["score"] == result.rashomon_set.reference[int(line["row"]), label]
    assert "<circle" in explanation._repr_html_()
