# The watershed of the brightness gradient.
_target_: cytolab.segmentation.regions.baselines.WatershedSegmenter
name: watershed
workflow: cytolab.training.workflows.segmenting.Segmenting

sigma: 2.0        # the blur, in pixels
depth: 0.1        # the shallowest basin to flood from, as a share of the steepest slope
mammogram: false  # true leaves out the background and labels of a film
