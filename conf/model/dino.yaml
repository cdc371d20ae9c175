# DINOv2-S, fine-tuned gently, so that it keeps what it knows of texture.
defaults:
  - resnet
  - _self_

name: dino
backbone: vit_small_patch14_dinov2.lvd142m
readout: cell
depth: 0.67
frozen_stages: 3
lr: 3.0e-5
head_lr: 5.0e-4
batch_size: 16
duration: 0.8
