# A small head on the frozen backbone of embeddings.*. The embeddings are cached, so a run takes seconds.
defaults:
  - _self_
  - loss: plain

_target_: cytolab.models.baselines.probe.ProbeLearner
name: probe
workflow: cytolab.training.workflows.classification.Classification
inputs: embeddings

balance: null  # as for resnet
hidden: 128
dropout: 0.3
lr: 2.0e-3
epochs: 10
