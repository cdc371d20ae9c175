defaults:
  - _self_
  - data: demo
  - model: resnet_weighted
  - trainer: default
  - experiment: null
  - search: null
  - cluster: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

fold: 0            # the test fold, or all; with several roots, labs tests on each
seed: 0            # of training; the folds have their own
output: null       # the run folder; by default a new one under runs/
sensitivity: 0.95  # the share of abnormal cells that the threshold is set to flag
test: true         # false scores validation alone
report: true
join_copies: true  # false lets altered and overlapping copies of an image lie on two sides; that leaks
jobs: null         # folds, sweep jobs or trials at a time; by default one for each GPU or core
shared_search: false  # true lets several commands, such as the tasks of a SLURM array, work on one search
fields: null       # whether the images are whole fields; by default they are if they have marks

split:
  seed: 0
  validation: 0.15  # the share of the other folds that is kept for validation
  train_share: 1.0  # the share of the training groups to use, in steps of 0.05

features:  # for models on measurements of images
  set: ${data.feature_set}
  masks: auto      # or given: the data's own masks, which new images must then have too
  segmenter: null  # the run folder of a trained segmenter, in place of `cell`
  stain: ${data.stain}  # for `cell`: pap, giemsa or auto
  pixel_size: ${data.pixel_size}

finder:  # for fields and slides
  run: null        # an earlier run, whose finder is used in place of a new one
  crop: null       # the side of a cell's crop in pixels; by default from the boxes, or from the marked nuclei
  pretrained: true
  weights: null    # a local file for its ResNet-18, in place of the hub's
  duration: 1.0    # scales its steps, which come from the number of marks
  lr: 3.0e-3
  stain: 1.0       # the strength of the colour augmentation

patients:  # for data with a diagnosis for each patient or slide
  cells: 300   # the most that are learnt and tested of each
  folds: null  # inner folds, for the threshold; by default 5, and 3 for a network that is fine-tuned

embeddings:  # for model.inputs=embeddings
  backbone: resnet18.tv_in1k
  weights: null  # a local file, in place of the hub's
  backbone_arguments: null
  size: null     # by default as for model=resnet
  readout: cell  # as for model=resnet
  depth: 1.0
  views: 1       # flips and turns to average: 1, 2, 4 or 8

hydra:
  output_subdir: null
