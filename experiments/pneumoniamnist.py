"""ResNet50 on PneumoniaMNIST: train the reference, and run DIVERSE at d = 2."""

from experiments.study import command

if __name__ == "__main__":
    command("pneumoniamnist", __doc__)()
