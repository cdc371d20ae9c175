run: ???            # a finished run's folder
input: ???          # an image, a slide, a folder or a zip; or a table, for a model that was trained on one
output: ???         # the CSV to write
fields: false       # true finds the cells in each image and labels each; slides need no such word
finder: null        # with fields: a run that was trained on marks, to find the cells with
pixel_size: null    # the images' µm per pixel; by default the file's
scale: null         # or that over the training images'; 1 where either is unknown
shard: null         # 3/20 searches the third of 20 shares of the slides; the last job to end writes the output
groups: null        # sum up by slide or patient: a file with image and group, `folder`, or `column`
leave_out: []       # classes that take no part in each group's percentages
skip_broken: false  # true skips and lists unreadable images
overwrite: false
exact: false        # true gives every cell every view, in float32
accelerator: auto   # or cpu
