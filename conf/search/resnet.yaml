trials: 20
space:
  model:
    lr: {low: 1.0e-4, high: 3.0e-3, log: true}
    weight_decay: {low: 1.0e-3, high: 0.3, log: true}
    frozen_stages: {low: 0, high: 3}
    stain: {low: 0.0, high: 2.0}
    balance: {low: 0.0, high: 1.0}
