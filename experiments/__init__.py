"""The paper's experiments and the benchmarks. Run each as `python -m experiments.NAME`."""

import os

# TensorFlow leaves oneDNN off on older processors, where the deep networks then train two to three
# times slower. That would also flatter the search against retraining.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
