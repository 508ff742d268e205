from threading import Barrier

from recsys.training.jobs import Job, Outcome, run_all


def job(name, seconds=1, memory=1, threads=1):
    return Job(name, name, {}, 0, "", {}, seconds, memory, 60, threads)


def test_jobs_that_fit_together_run_together():
    both = Barrier(2, timeout=30)
    done = run_all([job("a"), job("b")], lambda _: Outcome(both.wait(), 0, None), cores=2, memory=2)
    assert {outcome.started for _, outcome in done} == {0, 1}


def test_jobs_that_exceed_the_memory_run_one_by_one_and_the_longest_first():
    log = []
    jobs = [job("short", 1, memory=3), job("long", 9, memory=9), job("middling", 5, memory=3)]
    for finished, _ in run_all(jobs, lambda started: log.append(f"start {started.label}"), cores=4, memory=5):
        log.append(f"end {finished.label}")
    assert log == [f"{what} {name}" for name in ("long", "middling", "short") for what in ("start", "end")]
