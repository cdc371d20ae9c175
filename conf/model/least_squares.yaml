_target_: cytolab.models.baselines.learners.LeastSquaresLearner
name: least_squares
workflow: cytolab.training.workflows.classification.Classification
inputs: measurements  # or embeddings

ridge: null      # 0 is plain least squares; by default chosen on validation
compress: false  # take the logarithm of skewed positive inputs
