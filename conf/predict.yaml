run: ???            # a finished run's folder
input: ???          # an image, a folder or a zip; or a table, for a model that was trained on one
output: ???         # the CSV to write
fields: false       # true finds the cells in each image and labels each
scale: null         # with fields: how much to enlarge a field to match the training images; by default estimated
groups: null        # sum up by slide or patient: a file with image and group, `folder`, or `column`
skip_broken: false  # true skips and lists unreadable images
overwrite: false
accelerator: auto   # or cpu
