defaults:
  - resnet
  - override loss: weighted
  - _self_

name: resnet_weighted
