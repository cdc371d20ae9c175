# Your own images: a folder for each class, or a labels file. The other data sets build on this one.
_target_: cytolab.data.data_sets.DataSet
name: folder
root: null          # a folder or a zip
labels: null        # by default the root's labels.csv, if there is one
label_column: null  # where the labels file has its own name for these
group_column: null
class_level: null   # which folder is the class: 1 is the first under the root, -1 the image's own; by default inferred
group_pattern: null # a regular expression that finds the patient or slide in a file's name or path
diagnoses: null     # whether labels belong to whole groups; by default, if the labels file has a row for each group
split_column: null  # any column of the labels file: its values become parts or folds
test_values: null   # those of its values that are the test set
use_groups: true    # false splits by cell, as many papers do; that leaks
use_folds: true     # false ignores a fold column or train/val/test folders
skip_broken: false  # true skips and lists unreadable images
skip_fields: true   # false keeps large images that lie beside crops

classes: null   # the known names; by default any
aliases:
  Normal: [NILM, Negative, Negative for intraepithelial lesion, Negative for intraepithelial lesion or malignancy,
           Negative for intraepithelial malignancy]
severity: null  # the classes from the mildest up; an inner list shares a level
lineages: null  # for classes with no single scale: lists of maturation steps
normal: null    # by default a class called normal, NILM, negative, benign or healthy
merge: null     # {SCC:HSIL}
drop: null      # [ASC-H]
binary: false   # normal against abnormal

zoom: 1.0  # above 1, networks see only the middle of each image, enlarged
foreign_share: 0.6  # of a network's training images, which get another laboratory's stain, lamp, focus and scale
scale_range: 1.5    # those are up to so many times larger or smaller
feature_set: herlev20
stain: auto
pixel_size: null  # µm; by default measurements are in pixels
