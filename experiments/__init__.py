"""The paper's experiments and the benchmarks. Run each as `python -m experiments.NAME`."""

import io
import os
import sys

# TensorFlow leaves oneDNN off on older processors, where the deep networks then train two to three
# times slower. That would also flatter the search against retraining.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # or its notices bury the progress
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(errors="backslashreplace")  # a Windows pipe has no σ
