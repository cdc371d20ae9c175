_target_: cytolab.models.baselines.learners.KNNLearner
name: knn
workflow: cytolab.training.workflows.classification.Classification
inputs: measurements  # or embeddings

k: null         # by default chosen on validation
metric: null    # euclidean or cosine; by default chosen on validation
compress: true  # take the logarithm of skewed positive inputs
