run: ???     # a finished run's folder
output: ???  # a new folder
data:        # as for train; class names are the run's
  root: ???
  labels: null
  label_column: null
  group_column: null
  class_level: null
  group_pattern: null
  skip_fields: null
  merge: null
  drop: null
  pixel_size: null  # µm; by default the files'
  skip_broken: false
fields: null         # whether the images are whole fields; by default they are if they have marks
finder: null         # a run that was trained on marks, to find the cells with
include_seen: false  # true also scores cells that the model was trained on, which flatters it
accelerator: auto    # or cpu
