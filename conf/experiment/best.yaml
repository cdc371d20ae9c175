# @package _global_
# For accuracy: a fine-tuned ResNet, an SVM on DINOv2's embeddings and an SVM on measurements vote together.
defaults:
  - override /model: ensemble

model:
  name: best

embeddings:
  backbone: vit_small_patch14_dinov2.lvd142m
  size: 112
