input: ???        # an image, a folder or a zip
output: ???       # the CSV file
set: null         # herlev20 (the default) or marrow23
masks: null       # a folder or zip of masks, which may be the input itself; by default the cells are outlined
stain: auto       # for outlining: pap, giemsa, or auto to judge each image
segmenter: null   # a run of model=unet to outline them with
pixel_size: null  # µm; by default lengths are in pixels
run: null         # a trained classifier: measure exactly as it does
labels: null      # its label, group and fold are copied into the table; by default the input's labels.csv
overwrite: false
accelerator: auto  # or cpu, for a trained segmenter
