run: ???     # a finished run's folder
output: ???  # a new folder
data:        # as for evaluate; a class that the run lacks is added
  root: ???
  labels: null
  label_column: null
  group_column: null
  class_level: null
  group_pattern: null
  merge: null
  drop: null
  normal: null      # all the normal classes, if a new class is one of them
  pixel_size: null  # µm
  skip_broken: false
pick: null          # a number: adapt nothing, and pick so many cells of data.root to label
keep_classes: true  # false forgets the classes that have no new cell
sensitivity: null   # by default the run's
accelerator: auto   # or cpu
