# Herlev's published sheet of 20 features. The root is the same as for herlev.
defaults:
  - herlev
  - _self_

_target_: cytolab.data.herlev.HerlevSheet
name: herlev_features
columns: null  # by default all 20
