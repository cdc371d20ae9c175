# @package _global_
# For accuracy at home and in other laboratories: two unlike backbones, both fine-tuned, vote.
defaults:
  - /model@model.members.convnext: convnext
  - override /model: ensemble
  - _self_

model:
  name: best
  members:
    embeddings: null
