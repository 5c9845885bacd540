import numpy as np
import pandas as pd
from hypothesis import example, given
from hypothesis import strategies as st

from diverse_tf.data.tables import parse_numbers

ODD = ["", " 1 ", "1_000", "\u0661", "−2", "1E5", "+.5", "TRUE", "Inf", "NaN", "0x1f", "1,5", "1 2"]
CELLS = st.floats().map(repr) | st.integers(-(10**18), 10**18).map(str) | st.sampled_from(ODD)


@given(st.lists(CELLS, min_size=1, max_size=4))
@example(["0.1", "0.30000000000000004", "007"])
def test_the_quick_way_reads_what_the_careful_one_does(cells):
    for own in (cells, *([cell] for cell in ODD)):
        quick, careful = (
            parse_numbers(pd.Series(own, dtype=kind), ".") for kind in ("string", object)
        )
        np.testing.assert_array_equal(quick, careful)
