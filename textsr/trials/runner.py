"""The training function that both Ray Train and Ray Tune run on a worker."""

import gc
import math
import os
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch

from textsr.distributed.cluster import get_short_node_id
from textsr.distributed.resources import WorkerContext
from textsr.distributed.tasks import WorkerCrashError
from textsr.errors import DivergenceError, TextsrError
from textsr.evaluation.workload import split_into_shards
from textsr.reader.spec import ReaderBundle
from textsr.training.base_trainer import BaseTrainer
from textsr.training.settings import TrainSettings
from textsr.trials.checkpoint_evaluation import CheckpointEvaluation, evaluate_checkpoint
from textsr.trials.inputs import TrialInputs
from textsr.trials.trainers import create_trainer
from textsr.workspace.leaderboard import create_candidate
from textsr.workspace.posterior_cache import PosteriorCache
from textsr.workspace.records import MetricPoint
from textsr.workspace.trial_store import CHECKPOINT_FILE, INITIAL_BUNDLE_FILE, TrialStore
from textsr.workspace.workspace import TRIALS_DIRECTORY

_LOSS_POINT_COUNT = 20  # in a trial's whole duration
_PROBE_STEPS = 4  # run before the first checkpoint, to measure the step time


@dataclass(frozen=True)
class TrialRunner:
    """A picklable `TrialFunction` that trains, evaluates and checkpoints a trial."""

    inputs: TrialInputs
    store: TrialStore
    deadline: float  # the time at which training pauses
    checkpoint_seconds: float

    def __call__(self, trial_id: str, worker: WorkerContext) -> str | None:
        """Run or resume `trial_id`. Return an error message that must end the whole search, or None."""
        try:
            _TrialExecution(self, trial_id, worker).run_trial()
        except TextsrError as error:
            return str(error)
        except OSError as error:
            return (
                f"{trial_id} cannot use {self.store.root}: {error.strerror or error}. After that is fixed, the "
                "same command resumes."
            )
        finally:
            # A worker runs many trials. Their memory must not accumulate, nor be freed during a CUDA graph capture.
            gc.collect()
            torch.cuda.empty_cache()
        return None


class _PendingEvaluation(NamedTuple):
    future: Future[CheckpointEvaluation]
    bundle: ReaderBundle
    point: MetricPoint  # has only the training metrics


class _LossInterval(NamedTuple):
    mean_loss: float
    step_count: int


def _is_peer_failure(error: Exception) -> bool:
    """Return whether `error` reports the loss of another data-parallel worker."""
    return isinstance(error, torch.distributed.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error))


def _is_cuda_failure(error: Exception) -> bool:
    """Return whether `error` may have left the CUDA context unusable for every later trial of this process."""
    return isinstance(error, torch.AcceleratorError) or (isinstance(error, RuntimeError) and "CUDA error" in str(error))


class _TrialExecution:
    """The state of one trial in one worker process. Only rank 0 evaluates and saves progress."""

    def __init__(self, runner: TrialRunner, trial_id: str, worker: WorkerContext) -> None:
        self._runner = runner
        self._inputs = runner.inputs
        self._store = runner.store
        self._worker = worker
        self._is_rank_zero = worker.rank == 0
        record = self._store.load_record(trial_id)
        if record is None:
            raise TextsrError(
                f"A worker cannot see {self._store.root}; set cluster.storage to a shared directory or an s3:// URI."
            )
        self._record = record
        self._evaluation_executor = ThreadPoolExecutor(1)
        self._pending_evaluation: _PendingEvaluation | None = None
        self._best_evaluation: tuple[ReaderBundle, CheckpointEvaluation] | None = None

    def run_trial(self) -> None:
        record = self._record
        if record.has_ended or record.state == "waiting":
            return
        trainer = None
        try:
            # Only the trials of a first rung have batches in common.
            cache_directory = None if record.is_last_rung or record.rung else self._inputs.feature_directory
            trainer, self._export_weights = create_trainer(
                self._inputs,
                record.settings,
                record.duration,
                self._load_initial_bundle(),
                self._worker,
                cache_directory,
            )
            if checkpoint := self._store.read_file(f"{record.id}/{CHECKPOINT_FILE}"):
                trainer.load_state_dict(safetensors.torch.load(checkpoint))
            device_name = f"{get_short_node_id()}/{trainer.device.type}"
            self._update_record(state="running", devices=(*record.devices, device_name))
            is_complete = self._train_until_deadline(trainer)
            self._save_posteriors()
            complete_state = "finished" if record.is_last_rung else "waiting"
            self._update_record(state=complete_state if is_complete else "paused")
        except (DivergenceError, torch.OutOfMemoryError) as error:
            self._record_failure(error, str(error).partition("\n")[0])
        except (TextsrError, OSError):
            raise  # ends the search
        except Exception as error:
            if isinstance(error, WorkerCrashError) or _is_peer_failure(error):
                raise  # the trial is restarted from its checkpoint
            self._record_failure(error, traceback.format_exc().strip())
        finally:
            self._evaluation_executor.shutdown(wait=False)
            if trainer:
                trainer.close()

    def _load_initial_bundle(self) -> ReaderBundle | None:
        bundle_bytes = self._store.read_file(f"{self._record.id}/{INITIAL_BUNDLE_FILE}")
        return (
            ReaderBundle.from_bytes(bundle_bytes, f"The initial model of {self._record.id}") if bundle_bytes else None
        )

    def _record_failure(self, error: Exception, message: str) -> None:
        record = self._store.load_record(self._record.id) or self._record
        self._store.save_record(record.edited(state="failed", error=message))
        if _is_cuda_failure(error) and not isinstance(error, torch.OutOfMemoryError):
            os._exit(1)  # Ray replaces the worker, and the restarted trial finds its record ended
        if self._worker.wrap_module:  # the other data-parallel workers would otherwise wait for this one forever
            raise error

    def _train_until_deadline(self, trainer: BaseTrainer) -> bool:
        """Train through the remaining evaluation points. Return False if the deadline comes first."""
        if self._is_rank_zero and trainer.step == 0 and self._record.initial_metrics is None:
            self._evaluate_initial_model()
        fractions = self._record.evaluation_fractions
        for index in range(len(self._record.metric_history), len(fractions)):
            losses: list[_LossInterval] = []
            while trainer.progress < fractions[index]:
                checkpoint_progress = self._worker.broadcast(self._get_next_checkpoint_progress(trainer))
                if checkpoint_progress <= trainer.progress:
                    self._finish_evaluation()
                    self._evaluate_before_pause(trainer, losses)
                    return False
                losses += self._train_to_checkpoint(trainer, min(fractions[index], checkpoint_progress))
            self._finish_evaluation()
            self._start_evaluation(trainer, losses, self._record.is_last_rung and index == len(fractions) - 1)
            if trainer.device.type == "cpu":  # on a GPU, training continues while the CPUs evaluate
                self._finish_evaluation()
        self._finish_evaluation()
        return True

    def _train_to_checkpoint(self, trainer: BaseTrainer, progress: float) -> list[_LossInterval]:
        """Train until `progress`, recording the loss at regular intervals, and save a checkpoint."""
        losses, loss_points = [], []
        start_cpu_seconds = time.process_time()
        while trainer.progress < progress:
            first_step = trainer.step
            next_point_progress = (math.floor(trainer.progress * _LOSS_POINT_COUNT + 1e-9) + 1) / _LOSS_POINT_COUNT
            mean_loss = trainer.train_until(min(progress, next_point_progress))
            losses.append(_LossInterval(mean_loss, trainer.step - first_step))
            loss_points.append(MetricPoint(step=trainer.step, time=time.time(), metrics={"loss": mean_loss}))
        cpu_seconds = time.process_time() - start_cpu_seconds
        if self._is_rank_zero:
            self._store.write_file(f"{self._record.id}/{CHECKPOINT_FILE}", safetensors.torch.save(trainer.state_dict()))
        self._update_record(
            steps=trainer.step,
            training_seconds=trainer.elapsed_seconds,
            training_cpu_seconds=self._record.training_cpu_seconds + cpu_seconds,
            loss_history=(*self._record.loss_history, *loss_points),
        )
        return losses

    def _evaluate_initial_model(self) -> None:
        # An engine can spend minutes on the noise that an untrained network outputs for a page.
        is_untrained = isinstance(self._record.settings, TrainSettings) and not self._record.settings.start_from
        if is_untrained and self._inputs.context.get().layout == "page":
            return
        evaluation = self._evaluate_bundle(self._export_bundle(), reads_whole_split=False)
        point = MetricPoint(step=0, time=time.time(), metrics=evaluation.curve_score.to_metrics())
        self._update_record(initial_metrics=point, initial_texts=evaluation.texts)

    def _evaluate_before_pause(self, trainer: BaseTrainer, losses: list[_LossInterval]) -> None:
        """Make the current weights a candidate if screening has left the trial without one, so its training counts."""
        record = self._record
        if losses and self._inputs.screening and record.is_last_rung and record.best_candidate is None:
            fractions, index = record.evaluation_fractions, len(record.metric_history)
            self._record = record.edited(
                evaluation_fractions=(*fractions[:index], trainer.progress, *fractions[index:])
            )
            self._start_evaluation(trainer, losses, reads_whole_split=True)
            self._finish_evaluation()

    def _export_bundle(self) -> ReaderBundle:
        bundle, prior_weight = self._export_weights(self._record.id), self._record.prior_weight
        return bundle if prior_weight is None else bundle.enable_decoder(prior_weight=prior_weight)

    def _evaluate_bundle(self, bundle: ReaderBundle, reads_whole_split: bool) -> CheckpointEvaluation:
        # An engine crash kills this process, so a restarted trial runs the engine in separate processes.
        is_restarted = len(self._record.devices) > 1 + self._record.rung
        return evaluate_checkpoint(self._inputs, bundle, reads_whole_split, is_isolated=is_restarted)

    def _get_next_checkpoint_progress(self, trainer: BaseTrainer) -> float:
        """Return the progress at the next checkpoint. After the deadline, it is at most the current progress."""
        seconds = min(self._runner.checkpoint_seconds, self._runner.deadline - time.time())
        duration = trainer.duration
        if seconds <= 0 or duration.seconds:
            return trainer.progress + seconds / (duration.seconds or 1)
        step_count = math.ceil(seconds * trainer.step / trainer.elapsed_seconds) if trainer.step else _PROBE_STEPS
        return duration.get_progress(trainer.step + step_count, 0)

    def _update_record(self, **changes: object) -> None:
        self._record = self._record.edited(**changes)
        if self._is_rank_zero:
            self._store.save_record(self._record)

    def _start_evaluation(self, trainer: BaseTrainer, losses: list[_LossInterval], reads_whole_split: bool) -> None:
        """Export the current weights and evaluate that reader in a thread, through the code that users run."""
        if not self._is_rank_zero:
            return
        record = self._record
        bundle = self._export_bundle()
        metrics = {}
        if losses:
            total_loss = sum(interval.mean_loss * interval.step_count for interval in losses)
            metrics["loss"] = total_loss / sum(interval.step_count for interval in losses)
        if isinstance(record.settings, TrainSettings) and record.settings.gan:
            progress = record.evaluation_fractions[len(record.metric_history)]
            metrics["adversarial"] = float(progress > record.settings.gan.begins)
        point = MetricPoint(step=trainer.step, time=time.time(), metrics=metrics)
        future = self._evaluation_executor.submit(self._evaluate_bundle, bundle, reads_whole_split)
        self._pending_evaluation = _PendingEvaluation(future, bundle, point)

    def _finish_evaluation(self) -> None:
        """Wait for any pending evaluation, record it, and store its model if it is the best candidate so far."""
        if self._pending_evaluation is None:
            return
        future, bundle, point = self._pending_evaluation
        self._pending_evaluation = None
        evaluation = future.result()
        record, score = self._record, evaluation.validation_score
        changes: dict[str, object] = {}
        if record.best_candidate is None:
            changes = {"best_step": point.step, "best_texts": evaluation.texts}
        max_error = record.best_candidate.validation.error if record.best_candidate else math.inf
        if record.is_last_rung and score and score.error <= max_error:
            path = f"{record.id}/reader-{bundle.key}.textsr"
            self._store.write_file(path, bundle.to_bytes())
            candidate = create_candidate(record.id, "trial", f"{TRIALS_DIRECTORY}/{path}", bundle, score)
            changes = {"best_candidate": candidate, "best_step": point.step, "best_texts": evaluation.texts}
            self._best_evaluation = bundle, evaluation
        point = point.model_copy(update={"metrics": point.metrics | evaluation.curve_score.to_metrics()})
        self._update_record(
            **changes,
            metric_history=(*record.metric_history, point),
            scoring_seconds=record.scoring_seconds + evaluation.total_seconds,
            ocr_seconds=record.ocr_seconds + evaluation.engine_seconds,
        )

    def _save_posteriors(self) -> None:
        """Store what the best checkpoint read on the validation split, so that combining it needs no OCR."""
        if self._best_evaluation is None:
            return
        bundle, evaluation = self._best_evaluation
        for shard in split_into_shards(self._inputs.validation_samples.get(), self._inputs.context.get().layout):
            if all(sample.id in evaluation.lines for sample in shard):
                PosteriorCache(self._store).save_lines(bundle, shard, [evaluation.lines[sample.id] for sample in shard])
