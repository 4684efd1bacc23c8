"""Computes on a Dask worker that is a job, and prints what comes of work that ends badly."""

import os
import subprocess
import time

from dask_jobqueue import SLURMCluster
from distributed import Client, KilledWorker
import dask


def state_of(job: str) -> str:
    """Returns a job's state once it has ended."""
    while True:
        state = subprocess.check_output(["sacct", "-XnP", "-o", "State", "-j", job], text=True).strip()
        if state != "RUNNING":
            return state
        time.sleep(0.2)


def start() -> SLURMCluster:
    # With no limit of Dask's own, it is the job's that ends a worker.
    return SLURMCluster(
        n_workers=1, cores=1, memory="400MiB", walltime="00:10:00", queue="default", account="physics", log_directory="logs",
        worker_extra_args=["--memory-limit", "0"], scheduler_options={"host": "127.0.0.1", "dashboard_address": None},
    )


def main() -> None:
    dask.config.set({"distributed.scheduler.allowed-failures": 0})
    with start() as cluster, Client(cluster) as client:
        print("sum", client.submit(sum, client.map(lambda n: n * n, range(10))).result())
        print("failure", type(client.submit(lambda: 1 / 0).exception()).__name__)
        job = client.submit(os.getenv, "SLURM_JOB_ID").result()
        try:
            client.submit(lambda: len(b"x" * 2**30)).result()
        except KilledWorker:
            print("hog KilledWorker", state_of(job))

    with start() as cluster, Client(cluster) as client:
        job = client.submit(os.getenv, "SLURM_JOB_ID").result()
        subprocess.check_call(["scancel", job])
        print("cancelled", state_of(job), "with", len(client.nthreads()), "workers left")


if __name__ == "__main__":
    main()
