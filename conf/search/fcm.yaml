# For fcm, fcm_pso, fcm_ga and fcm_pso_ga.
trials: 20
space:
  model:
    clusters: {low: 2, high: 8}
    m: {low: 1.2, high: 3.0}
    spatial: [0.0, 1.0, 4.0]
