# @package _global_
# Xie and Xia's setting: a whole ResNet with the symmetric a·n² loss, the classes as they come, and one view.
defaults:
  - override /model: resnet_weighted

model:
  size: 224
  frozen_stages: 0
  balance: 0.0
  lr: 1.0e-3
  views: 1
  loss:
    a: 1.4
    under_call: 1.0
