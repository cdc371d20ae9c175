# ConvNeXt-T from ImageNet-22k, fine-tuned gently. In other laboratories it errs in other places than DINOv2.
defaults:
  - resnet
  - _self_

name: convnext
backbone: convnext_tiny.fb_in22k
lr: 1.0e-4
head_lr: 1.0e-3
batch_size: 16
duration: 0.6
