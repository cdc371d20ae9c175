_target_: cytolab.models.baselines.learners.SVMLearner
name: svm
workflow: cytolab.training.workflows.classification.Classification
inputs: measurements  # or embeddings

C: null          # by default chosen on validation
gamma: null      # of the RBF kernel on standardised inputs; by default chosen on validation
max_rows: 12000  # a larger training part is sampled, with a warning; memory is 8 × max_rows² bytes
compress: true   # take the logarithm of skewed positive inputs
