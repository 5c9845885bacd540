"""The paper's MLP on MNIST: train the reference, and run DIVERSE at d = 2."""

from experiments.study import command

if __name__ == "__main__":
    command("mnist", __doc__)()
