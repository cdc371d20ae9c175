_target_: cytolab.losses.recipes.plain
