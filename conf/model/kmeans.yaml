# k-means on grey levels or colours.
_target_: cytolab.segmentation.regions.baselines.KMeansSegmenter
name: kmeans
workflow: cytolab.training.workflows.segmenting.Segmenting

clusters: 4
mammogram: false  # true leaves out the background and labels of a film
seed: ${seed}
