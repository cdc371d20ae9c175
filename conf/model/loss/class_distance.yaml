_target_: cytolab.losses.recipes.class_distance
power: 2.0
