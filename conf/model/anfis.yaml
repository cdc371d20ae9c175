_target_: cytolab.models.anfis.module.ANFISModule
name: anfis
workflow: cytolab.training.workflows.classification.Classification
inputs: measurements  # or embeddings

source: fcm           # of the rules: fcm, grid, thesis, or the path of an expert's YAML file
rules: null           # for fcm; by default 2 to 12, as many as the rows can support
terms: 2              # for grid: membership functions on each input
order: 1              # 0 concludes constants, 1 linear functions
membership: gaussian  # or bell
learn_slope: false    # learn the Gaussian's b too; the bell's is always learnt
learning: hybrid      # or sequential, online, gradient, adam
epochs: 30            # 0 uses an expert's rules as written
patience: 5           # stop after so many epochs with no better validation loss; null never
step: null            # the length k of a step, or Adam's rate; by default suited to the learning rule
adapt_step: true      # Jang's rule for k
batch_size: null      # by default the whole table for gradient, 1 for online, a twentieth for adam
shuffle: true         # false takes the rows in their order, for a stream that drifts
forgetting: 0.999     # λ, for online
ridge: null           # 1/γ; by default from generalised cross-validation
sharing: 3.0          # draws the rules' consequents towards a common model; 0 is a plain ridge
compress: true        # for fcm: take the logarithm of skewed positive inputs
discriminant: true    # turn least-squares scores into logits; false takes the largest score
