# Your own measurements: a CSV, TSV or Excel file with a label column.
defaults:
  - folder
  - _self_

_target_: cytolab.data.data_sets.TableDataSet
name: table
columns: null  # by default all but labels, groups, folds, identifiers and positions
