trials: 10
space:
  model:
    lr: {low: 3.0e-4, high: 1.0e-2, log: true}
    size: [64, 96, 128]
