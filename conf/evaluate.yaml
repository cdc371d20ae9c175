run: ???     # a finished run's folder
output: ???  # a new folder
data:        # as for train; class names are the run's
  root: ???
  labels: null
  label_column: null
  group_column: null
  class_level: null
  group_pattern: null
  diagnoses: null
  skip_fields: null
  merge: null
  drop: null
  skip_broken: false
include_seen: false  # true also scores cells that the model was trained on, which flatters it
accelerator: auto    # or cpu
