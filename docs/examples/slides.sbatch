#!/bin/bash
#SBATCH --array=1-20
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=4:00:00
#SBATCH --requeue
# sbatch slides.sbatch RUN SLIDES OUTPUT.csv
# Each task searches a share of the slides. The last to end writes the output; a task that is run again continues.
cytolab predict run="$1" input="$2" output="$3" shard="$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
