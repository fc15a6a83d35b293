"""Evaluators that run OCR in Ray tasks."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from textsr.data.dataset import Sample
from textsr.distributed.tasks import ObjectHandle, WorkerCrashError, iter_completed_tasks, submit_task
from textsr.evaluation.cache import PredictionCache
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, Evaluator, Prediction
from textsr.imaging.transforms import Layout
from textsr.utils.environment import configure_allocator

# Large enough to amortize Ray's overhead per task, and small enough to balance the load across cores.
_MAX_JOBS_PER_TASK = {"line": 24, "page": 1}
_BATCH_LINES_PER_CPU = 128


class PredictionJob(NamedTuple):
    """One prediction to compute, with its cache key."""

    target_key: str
    image_id: str
    payload: Any  # the input that the task's function needs for this prediction


def _predict_samples(
    context: EvaluationContext, target_handle: ObjectHandle[EvaluationTarget], samples: list[Sample]
) -> list[Prediction]:
    target = target_handle.get()
    return [context.predict_sample(target, sample) for sample in samples]


def _run_timed_task(
    function: Callable[..., list[Prediction]], context_handle: ObjectHandle[EvaluationContext], *arguments: Any
) -> tuple[list[Prediction], float]:
    configure_allocator()
    start_time = time.perf_counter()
    predictions = function(context_handle.get(), *arguments)
    return predictions, time.perf_counter() - start_time


def _create_crash_prediction(image_id: str) -> Prediction:
    return Prediction("", failure=f"The OCR engine crashed on {image_id}.")


class IsolatedEvaluator(Evaluator):
    """Runs OCR in a separate process, so that the caller survives an engine crash.

    The process reserves no CPU, because it uses those that the caller has reserved.
    """

    def __init__(self, context_handle: ObjectHandle[EvaluationContext]) -> None:
        super().__init__(context_handle.get())
        self._context_handle = context_handle

    def predict_samples(self, target: EvaluationTarget, samples: Sequence[Sample]) -> list[Prediction]:
        """Run `target` on `samples`. After a crash, bisect `samples` to find the images that cause it."""
        arguments = _predict_samples, self._context_handle, ObjectHandle.put(target), list(samples)
        try:
            predictions, _ = submit_task(_run_timed_task, *arguments, cpus=0, isolated=True).get()
        except WorkerCrashError:
            if len(samples) == 1:
                return [_create_crash_prediction(samples[0].id)]
            middle = len(samples) // 2
            return self.predict_samples(target, samples[:middle]) + self.predict_samples(target, samples[middle:])
        return predictions


class ClusterEvaluator(Evaluator):
    """Runs OCR on every core of the cluster, and caches each prediction.

    Attributes:
        context_handle: The evaluation context in Ray's object store.
        cache: The predictions made so far.
        cpus: The maximum number of concurrent tasks, each of which uses one CPU.
        line_batch_size: The number of lines that keeps every core busy.
        engine_seconds: The time spent in OCR engines, summed over all tasks.
        task_seconds: The time spent in tasks, summed over all of them.
    """

    def __init__(self, context: EvaluationContext, cache: PredictionCache, cpus: int) -> None:
        super().__init__(context)
        self.context_handle = ObjectHandle.put(context)
        self.cache = cache
        self.cpus = cpus
        # Independent of any timing, so that a rerun requests the predictions that are already cached.
        self.line_batch_size = _BATCH_LINES_PER_CPU * cpus
        self.engine_seconds = 0.0
        self.task_seconds = 0.0

    def predict_samples(self, target: EvaluationTarget, samples: Sequence[Sample]) -> list[Prediction]:
        """Return the predictions of `target` for `samples`, computing only those that are not cached."""
        cached = self.cache.get_predictions(target.key)
        jobs = [PredictionJob(target.key, sample.id, sample) for sample in samples if sample.id not in cached]
        if jobs:
            self.fill_cache(_predict_samples, [(ObjectHandle.put(target), jobs)])
        return [cached[sample.id] for sample in samples]

    def fill_cache(
        self,
        function: Callable[..., list[Prediction]],
        groups: Sequence[tuple[Any, list[PredictionJob]]],
        deadline: float = math.inf,
        layout: Layout | None = None,
    ) -> None:
        """Compute the prediction of each job in `groups`, and add it to the cache.

        Args:
            function: Is called in each task as `function(context, shared_argument, payloads)`.
            groups: Pairs of a `shared_argument` and the jobs that use it.
            deadline: The `time.time()` at which unfinished tasks are canceled.
            layout: The layout of the jobs' images; by default, the dataset's.

        Raises:
            DeadlineExceededError: If `deadline` passes first. Completed predictions stay in the cache.
        """
        job_count = sum(len(jobs) for _, jobs in groups)
        shard_size = min(_MAX_JOBS_PER_TASK[layout or self.context.layout], math.ceil(job_count / (2 * self.cpus)))
        shards = [
            (shared_argument, jobs[start : start + shard_size])
            for shared_argument, jobs in groups
            for start in range(0, len(jobs), shard_size)
        ]
        shards.sort(key=lambda shard: -len(shard[1]))  # longest first, so that all cores finish together
        argument_tuples = [
            (function, self.context_handle, shared_argument, [job.payload for job in jobs])
            for shared_argument, jobs in shards
        ]
        retry_groups = []
        for index, result in iter_completed_tasks(_run_timed_task, argument_tuples, self.cpus, deadline):
            shared_argument, jobs = shards[index]
            try:
                predictions, seconds = result.get()
                self.task_seconds += seconds
            except WorkerCrashError:
                if len(jobs) > 1:  # retry each job alone, to find the image that causes the crash
                    retry_groups += [(shared_argument, [job]) for job in jobs]
                    continue
                predictions = [_create_crash_prediction(jobs[0].image_id)]
            self.engine_seconds += sum(prediction.engine_seconds for prediction in predictions)
            self.cache.add_predictions(
                (job.target_key, job.image_id, prediction) for job, prediction in zip(jobs, predictions, strict=True)
            )
        if retry_groups:
            self.fill_cache(function, retry_groups, deadline, layout)
