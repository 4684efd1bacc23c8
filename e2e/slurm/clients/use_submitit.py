"""Runs jobs through submitit, and prints how each has ended."""

import os
import time

import submitit
from submitit.core.utils import UncompletedJobError


class Trainer:
    """Works until it is warned of its timeout, and finishes once it has been requeued."""

    def __call__(self, resumed: bool = False) -> str:
        if not resumed:
            time.sleep(600)
        return f"resumed after {os.environ['SLURM_RESTART_COUNT']} restart"

    def checkpoint(self, resumed: bool = False) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self, resumed=True)


def executor(**settings: object) -> submitit.AutoExecutor:
    chosen = submitit.AutoExecutor(folder="logs")
    chosen.update_parameters(**{"timeout_min": 5, **settings})
    return chosen


def report(name: str, job: submitit.Job) -> None:
    # By itself submitit asks less and less often, and waits for a result's file for a long time.
    while job.watcher.get_state(job.job_id, mode="force") in ("UNKNOWN", "PENDING", "RUNNING"):
        time.sleep(0.2)
    job._results_timeout_s = 1
    try:
        outcome = job.result()
    except UncompletedJobError as error:
        outcome = type(error).__name__
    print(name, job.state, outcome, flush=True)


def main() -> None:
    for job in executor(slurm_array_parallelism=2).map_array(lambda n: n * n, [2, 3, 4]):
        report("member " + job.job_id.split("_")[1], job)
    report("failure", executor().submit(lambda: 1 / 0))
    report("hog", executor(mem_gb=0.25).submit(lambda: len(b"x" * 2**30)))

    sleeper = executor().submit(time.sleep, 600)
    sleeper.cancel()
    report("sleeper", sleeper)
    report("trainer", executor(timeout_min=1, slurm_signal_delay_s=50).submit(Trainer()))


if __name__ == "__main__":
    main()
