trials: 20
space:
  model:
    rules: {low: 2, high: 12}
    membership: [gaussian, bell]
    ridge: {low: 0.01, high: 100.0, log: true}
    sharing: {low: 0.0, high: 10.0}
