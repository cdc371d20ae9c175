# Several models, trained on the same cells, that vote. Set a member to null to leave it out.
# +model@model.members.NAME=MODEL adds one.
defaults:
  - /model@members.network: dino
  - /model@members.embeddings: probe
  - _self_

name: ensemble
workflow: cytolab.training.workflows.classification.Classification
