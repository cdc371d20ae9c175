# @package _global_
# Zhang, Gao and Li (2010): 23-46-4 for their 13 classes, sigmoid throughout, with the class number in binary.
defaults:
  - override /model: bp_mlp

model:
  paper: true
  hidden: 46
  lr: 0.1
  threshold_lr: 0.01
  error_limit: 0.01
  epochs: 500

features:
  set: marrow23
