_target_: cytolab.models.bp.module.BPModule
name: bp_mlp
workflow: cytolab.training.workflows.classification.Classification
inputs: measurements  # or embeddings

hidden: 128
activation: tanh  # or gelu, relu, sigmoid
epochs: 150
patience: 20      # stop after so many epochs with no better validation loss; null never
lr: 0.01          # divided by inputs/32 where there are more than 32
weight_decay: 0.1
noise: 0.05       # added to the inputs in training, in standard deviations
batch_size: null  # by default a twentieth of the rows, and at most 1024
compress: true    # take the logarithm of skewed positive inputs

paper: false        # the paper's network and rule, which read only hidden, epochs, lr and these three
threshold_lr: 0.01
error_limit: 0.01   # on the mean over rows of half the squared error
bits: null          # outputs; by default as few as can number the classes
