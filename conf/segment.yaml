defaults:
  - _self_
  - model: fcm

input: ???             # an image, a folder or a zip
output: ???            # a new or empty folder
truth: null            # a folder or zip of masks or region images to score against; for one image, also a file
foreground: brightest  # or darkest: the cluster that is scored against the mask of an object
compare: null          # more models to run and to draw side by side, such as [otsu,kmeans,watershed]
run: null              # a trained segmenter's folder, in place of model
box: null              # outline one mass in [left,top,right,bottom]; about twice the mass's width is best
point: null            # or round [x,y]
marks: null            # for a folder: a table of image with left, top, right, bottom or with x, y
skip_broken: false     # true makes a file that cannot be used no error; either way metrics.csv lists it
accelerator: auto      # or cpu, for a trained run; the other models have model.device
seed: 0
