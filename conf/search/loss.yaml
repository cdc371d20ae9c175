# For resnet_weighted, or any model with model.loss=weighted.
trials: 12
space:
  model:
    loss:
      a: [1.0, 1.2, 1.4, 1.6, 1.8]
      under_call: {low: 1.0, high: 5.0, log: true}
