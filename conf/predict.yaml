run: ???            # a finished run's folder
input: ???          # an image, a folder or a zip; or a table, for a model that was trained on one
output: ???         # the CSV to write
fields: false       # true finds the cells in each image and labels each
pixel_size: null    # with fields: their µm per pixel; by default the file's
scale: null         # or that over the training images'; 1 where either is unknown
groups: null        # sum up by slide or patient: a file with image and group, `folder`, or `column`
skip_broken: false  # true skips and lists unreadable images
overwrite: false
accelerator: auto   # or cpu
