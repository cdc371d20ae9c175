# Fuzzy c-means started by a particle swarm.
defaults:
  - fcm_pso_ga
  - _self_

name: fcm_pso
init: pso
