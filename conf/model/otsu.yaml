# Otsu's thresholds on brightness.
_target_: cytolab.segmentation.regions.baselines.OtsuSegmenter
name: otsu
workflow: cytolab.commands.segment.run_on_data_set

clusters: 2       # up to 5
mammogram: false  # true leaves out the background and labels of a film
