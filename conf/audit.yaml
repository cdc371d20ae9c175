defaults:
  - _self_
  - data: folder

output: ???        # a new folder
measure: true      # false judges labels by embeddings alone, which suits images that are not single cells
accelerator: auto  # or cpu

split:
  seed: 0  # that of your runs, so that the corrected labels keep their folds

embeddings:  # as for train
  backbone: vit_small_patch14_dinov2.lvd142m
  weights: null
  backbone_arguments: null
  size: null
  readout: cell
  depth: 0.67
  views: 1
