"""Present results in words and pictures. This package only reads results, and loads no Keras."""
