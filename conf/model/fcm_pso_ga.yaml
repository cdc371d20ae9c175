# Fuzzy c-means started by a particle swarm that also breeds, with the settings of Lyu, Jiang and Ning.
defaults:
  - fcm
  - _self_

name: fcm_pso_ga
init: pso_ga
swarm:
  _target_: cytolab.models.fcm.swarm.Swarm
  population: 30
  generations: 50
  patience: 10  # it ends sooner after this many generations that lower J by less than the tolerance
  tolerance: 1.0e-5
  crossover: 0.7
  mutation: 0.3
  cognitive: 1.49
  social: 1.49
  first_inertia: 0.9
  last_inertia: 0.2
