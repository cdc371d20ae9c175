defaults:
  - _self_
  - loss: plain

_target_: cytolab.models.resnet.module.ResNetModule
name: resnet
workflow: cytolab.training.workflows.classification.Classification
inputs: pixels

backbone: resnet18.tv_in1k  # any timm name, hf-hub:OWNER/NAME, or the _target_ of your own module
pretrained: true
weights: null             # a local file or an earlier run, in place of the hub's
backbone_arguments: null  # passed to timm.create_model
size: null                # by default 64, 96 or 128, from the images' own size, in whole patches
readout: backbone         # its own last pooling; or cell: three stages, overall and around the centre
depth: 1.0                # the share of the backbone's stages to keep, with readout=cell
frozen_stages: 2          # the stem and the first stage keep their pretrained weights
balance: null             # 1 draws the classes equally often, 0 as they come; by default from their imbalance
lr: 5.0e-4
head_lr: null             # by default lr
weight_decay: 0.05
batch_size: 32
duration: 1.0             # scales the epochs, which come from the data's size unless trainer.max_epochs is set
stain: 1.0                # the strength of the colour augmentation
augmentation: null        # your own in place of ours: a file from albumentations.save, or a _target_
views: 4                  # flips and turns averaged at prediction: 1, 2, 4 or 8
rules: null               # a number makes the head an ANFIS with that many rules
workers: null             # loader processes; by default none on a CPU, and up to 12 for a GPU
