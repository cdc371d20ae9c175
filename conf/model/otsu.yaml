# Otsu's thresholds on brightness.
_target_: cytolab.segmentation.regions.baselines.OtsuSegmenter
name: otsu
workflow: cytolab.training.workflows.segmenting.Segmenting

clusters: 2       # up to 5
mammogram: false  # true leaves out the background and labels of a film
