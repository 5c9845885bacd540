"""The paper's Vision Transformer on CIFAR-10: train the reference, and run DIVERSE at d = 2."""

from experiments.study import command

if __name__ == "__main__":
    command("vit", __doc__)()
