"""Results in words and pictures. It reads results only, and loads no Keras."""
