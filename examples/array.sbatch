#!/bin/bash
# sbatch examples/array.sbatch READS RUN_FOLDER
#
# Each task calls its share into the same folder, and the last to finish writes the manifest.
# After a time limit or a failure, submit the whole array again: finished shards end at once.
#SBATCH --array=1-16
#SBATCH --cpus-per-task=8
#SBATCH --mem=2G
#SBATCH --time=12:00:00

exec catcaller basecall "$1" -o "$2" -t "$SLURM_CPUS_PER_TASK" \
    --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
