_target_: cytolab.losses.recipes.focal
gamma: 2.0
