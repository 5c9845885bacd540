import keras
import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr

from diverse_tf.tasks import numpy_ops
from diverse_tf.tasks.classification import Classification


@pytest.mark.parametrize("ops", [numpy_ops, keras.ops], ids=["numpy", "keras"])
@pytest.mark.parametrize("classes", [2, 3])
def test_its_arithmetic_is_that_of_a_softmax_also_in_the_tails_and_at_a_tie(classes, ops):
    rng, task = np.random.default_rng(0), Classification(classes)
    logits = (rng.normal(size=(60, classes)) * np.geomspace(0.01, 20, 60)[:, None]).astype("f4")
    logits[0], y = 0, rng.integers(classes, size=60, dtype=np.int32)
    logs, reference = log_softmax(logits.astype(float), axis=1), rng.dirichlet([1] * classes, 60)
    given, labels, other = map(ops.convert_to_tensor, (logits, y, reference.astype("f4")))
    probabilities = task.predict(given, ops)
    np.testing.assert_allclose(probabilities, np.exp(logs), rtol=1e-4)
    np.testing.assert_array_equal(task.decide_each(probabilities, ops), logs.argmax(axis=1))
    close = {"rtol": 1e-5, "atol": 1e-6}
    np.testing.assert_allclose(task.kernel_losses(given, labels, ops), -logs[range(60), y], **close)
    expected = rel_entr(reference, np.exp(logs)).sum(axis=1)
    np.testing.assert_allclose(task.divergences(other, given, ops), expected, **close)
