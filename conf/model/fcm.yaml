# Fuzzy c-means on grey levels or colours.
_target_: cytolab.segmentation.fuzzy.FCMSegmenter
name: fcm
workflow: cytolab.training.workflows.segmenting.Segmenting

clusters: 4
m: 2.0            # the fuzziness, above 1
init: random      # or k-means++, pso, ga, pso_ga
tol: 1.0e-5       # it stops when no centre moves by this share of the pixels' standard deviation
max_iter: 1000
spatial: 0.0      # for noisy images, such as 4: the weight of the neighbourhood's median against the pixel's 1
window: 3         # of that median: 3 or 5
mammogram: false  # true leaves out the background and labels of a film
seed: ${seed}
device: cpu       # or cuda, mps
