# For fuzzy_art and fuzzy_art_improved.
trials: 20
space:
  model:
    rho: {low: 0.5, high: 0.95}
    shuffle: [false, true]
