# Outlines the central cell of a crop with no training: 0 background, 1 cytoplasm, 2 nucleus.
_target_: cytolab.segmentation.cells.outliner.CellOutliner
name: cell
workflow: cytolab.training.workflows.segmenting.Segmenting

stain: auto  # pap for epithelial cells, giemsa for blood and marrow; auto judges each image
