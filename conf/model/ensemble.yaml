# Several models, trained on the same cells, that vote. Set a member to null to leave it out.
defaults:
  - _self_
  - /model@members.network: resnet_weighted
  - /model@members.embeddings: svm
  - /model@members.measurements: svm

name: ensemble
workflow: cytolab.commands.classify.train
