# @package _global_
# For accuracy: a fine-tuned DINOv2 votes with a head on a frozen one, which sees the cell at twice the size.
defaults:
  - override /model: ensemble

model:
  name: best

embeddings:
  backbone: vit_small_patch14_dinov2.lvd142m
  size: 224
  depth: 0.67
