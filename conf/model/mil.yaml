# @package _global_
# For a diagnosis of each patient or slide: attention over its cells, on cached embeddings.
model:
  _target_: cytolab.models.mil.MILLearner
  name: mil
  workflow: cytolab.training.workflows.classification.Classification
  inputs: embeddings

  hidden: 16     # units that judge each cell's weight; 0 takes the plain mean
  bag: 8         # cells drawn of each patient in a step
  steps: 100
  lr: 1.0e-3
  penalty: 1.0   # on the squared weights

embeddings:
  backbone: vit_small_patch14_dinov2.lvd142m
  depth: 0.67
