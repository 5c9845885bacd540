"""The paper's networks, and the methods run on them."""

from diverse_tf.cli.quiet import start_keras

start_keras()
