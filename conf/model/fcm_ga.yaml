# Fuzzy c-means started by a genetic algorithm.
defaults:
  - fcm_pso_ga
  - _self_

name: fcm_ga
init: ga
