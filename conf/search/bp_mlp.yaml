trials: 20
space:
  model:
    hidden: {low: 16, high: 256, log: true}
    lr: {low: 1.0e-3, high: 3.0e-2, log: true}
    weight_decay: {low: 1.0e-3, high: 1.0, log: true}
    noise: {low: 0.0, high: 0.3}
