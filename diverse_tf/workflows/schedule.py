"""Order a verb's steps, and run them in turn or side by side."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, TypeVar

from diverse_tf.errors import holding_warnings, warn
from diverse_tf.models.threads import Threads, usable_cores
from diverse_tf.steps.progress import STOP
from diverse_tf.steps.step import ResultStep, Step
from diverse_tf.workflows.ahead import can_fork, running_ahead

_Outcome = TypeVar("_Outcome")

# Returns the call that runs a step. It is asked once all the steps that this one reads have ended.
Prepare = Callable[[Step[Any]], Callable[[], _Outcome]]


def in_order(steps: Sequence[Step[Any]]) -> list[Step[Any]]:
    """Return the steps as they are listed, except that each follows those that it reads."""
    by_name = {step.name: step for step in steps}

    def with_its_inputs(name: str) -> Iterator[str]:
        for earlier in _inputs_of(by_name[name]):
            if earlier in by_name:
                yield from with_its_inputs(earlier)
        yield name

    names = (name for listed in by_name for name in with_its_inputs(listed))
    return [by_name[name] for name in dict.fromkeys(names)]


def finishing(
    steps: Sequence[Step[Any]],
    prepare: Prepare[_Outcome],
    threads: Threads | None,
    has_folder: bool,
) -> Generator[tuple[Step[Any], _Outcome], None, None]:
    """Run these ordered steps, and yield each with its outcome as it ends.

    With `threads`, those after the last one that `runs_alone` run side by side. Those that decide
    the verdict come first, and then those that train most, so that no long one is left to the end.
    """
    if not threads:
        yield from ((step, prepare(step)()) for step in steps)
        return
    ahead = [*filter(_may_run_ahead, steps)] if has_folder and can_fork(threads) else []

    def priority(step: Step[Any]) -> tuple[bool, bool, float]:
        return step not in ahead, step.decides_the_verdict, step.expected_fits()

    with running_ahead([*map(prepare, ahead)], threads) as wait_for_those:

        def after_those(call: Callable[[], _Outcome]) -> _Outcome:
            wait_for_those()
            return call()

        def prepare_here(step: Step[Any]) -> Callable[[], _Outcome]:
            return partial(after_those, prepare(step)) if step in ahead else prepare(step)

        alone = max((place + 1 for place, step in enumerate(steps) if step.runs_alone), default=0)
        yield from ((step, prepare_here(step)()) for step in steps[:alone])
        others = sorted(steps[alone:], key=priority, reverse=True)
        yield from _side_by_side(others, prepare_here, threads)


def _side_by_side(
    steps: Sequence[Step[Any]], prepare: Prepare[_Outcome], threads: Threads
) -> Generator[tuple[Step[Any], _Outcome], None, None]:
    """Give each free core the first step whose inputs are there. Warnings follow at the end."""
    cores = usable_cores()
    waiting = [*steps]
    running: dict[Future[_Outcome], Step[Any]] = {}
    stop = threading.Event()
    warnings: dict[str, list[str]] = {step.name: [] for step in steps}

    def run(name: str, call: Callable[[], _Outcome]) -> _Outcome:
        STOP.set(stop)
        with holding_warnings(warnings[name]):
            return call()

    with threads.pool(cores) as submit:
        try:
            while waiting or running:
                unfinished = {step.name for step in (*waiting, *running.values())}
                ready = [step for step in waiting if unfinished.isdisjoint(_inputs_of(step))]
                for step in ready[: cores - len(running)]:
                    waiting.remove(step)
                    running[submit(run, step.name, prepare(step))] = step
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        finally:
            stop.set()
    for messages in warnings.values():
        for message in messages:
            warn(message)


def _may_run_ahead(step: Step[Any]) -> bool:
    """Tell whether a step writes a folder of its own, reads no other step, and is not urgent."""
    return isinstance(step, ResultStep) and not _inputs_of(step) and not step.decides_the_verdict


def _inputs_of(step: Step[Any]) -> tuple[str, ...]:
    return (*step.needs, *step.uses)
