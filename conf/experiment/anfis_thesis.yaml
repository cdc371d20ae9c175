# @package _global_
# The thesis's example: four expert rules of order 0 over bells, tuned by the hybrid rule with γ = 10⁶.
defaults:
  - override /model: anfis

model:
  source: thesis
  order: 0
  membership: bell
  learning: hybrid
  ridge: 1.0e-6
  sharing: 0
  discriminant: false
  step: 0.01  # short and few, so that the terms still mean what their names say
  epochs: 20
  patience: null
