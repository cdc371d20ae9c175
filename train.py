"""`python train.py model=resnet_weighted` is `cytolab train model=resnet_weighted`."""

import sys

from cytolab.commands.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
