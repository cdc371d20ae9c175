# Several models, trained on the same cells, that vote. Set a member to null to leave it out.
defaults:
  - /model@members.network: resnet_weighted
  - /model@members.embeddings: svm
  - /model@members.measurements: svm
  - _self_

name: ensemble
workflow: cytolab.commands.classify.train

members:
  embeddings:
    inputs: embeddings
