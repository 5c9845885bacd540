"""The paper's experiments and the benchmarks. Run each as `python -m experiments.NAME`."""

from diverse_tf.quiet import start_keras

start_keras()
