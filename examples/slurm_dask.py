"""Starts Dask workers as Slurm jobs, and spreads a run over them.

python examples/slurm_dask.py READS RUN_FOLDER
"""

import sys

from catcaller.engine import Settings, basecall_run
from dask_jobqueue import SLURMCluster

if __name__ == "__main__":
    # One process with one task at a time; the basecaller's own threads use the job's cores.
    with SLURMCluster(cores=1, job_cpu=8, memory="2GB", walltime="12:00:00") as cluster:
        cluster.scale(jobs=16)
        print(
            basecall_run(
                sys.argv[1], sys.argv[2], Settings(threads=8), scheduler=cluster.scheduler_address
            )
        )
