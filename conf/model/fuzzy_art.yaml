# Fuzzy ART on grey levels or colours, with the classic learning rule.
_target_: cytolab.segmentation.fuzzy.ARTSegmenter
name: fuzzy_art
workflow: cytolab.training.workflows.segmenting.Segmenting

rho: 0.75         # the vigilance: higher gives more and finer categories
alpha: 1.0e-6     # the choice parameter
beta: 1.0         # the classic rule's learning rate
rule: classic
max_categories: 4096
shuffle: false    # true presents the pixels in random order rather than row by row
mammogram: false  # true leaves out the background and labels of a film
seed: ${seed}
device: cpu       # or cuda, mps
