"""A smoke test of a cluster, so that a long search does not fail in its first minute."""

import time
from collections.abc import Iterator

from textsr.data.line_extraction import TrainingLine
from textsr.data.synthetic.datasets import render_lines
from textsr.distributed.connection import connect_cluster
from textsr.distributed.ray_workarounds import resolve_persistent_path
from textsr.distributed.resources import WorkerContext
from textsr.distributed.tasks import ObjectHandle, WorkerCrashError, submit_task
from textsr.errors import TextsrError
from textsr.evaluation.baselines import create_pretrained_bundle
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, LocalEvaluator
from textsr.ocr.registry import DEFAULT_ENGINE
from textsr.ocr.tesseract.languages import find_language_files
from textsr.reader.loading import create_enhanced_reader
from textsr.reader.spec import ReaderBundle
from textsr.searching.settings import SearchSettings
from textsr.tracking.store import check_tracking_server
from textsr.training.settings import LineSettings, TrainingDuration
from textsr.trials.inputs import TrialInputs
from textsr.utils.files import create_output_directory
from textsr.workspace.trial_store import TrialStore

_LINE_COUNT = 8
_STEP_COUNT = 3
_LABEL = "0123"  # the recognizer of every language has classes for digits


def _run_smoke_trial(inputs: TrialInputs) -> str:
    """Train, export and score an enhancer with the code that a search uses, and describe the result."""
    from textsr.trials.trainers import create_trainer  # imports PyTorch, which only the worker needs

    start_time = time.perf_counter()
    pretrained_bundle = inputs.pretrained_bundle
    settings = LineSettings(engine=DEFAULT_ENGINE, enhancer_rate=1e-5, rendered=0)
    initial_bundle = pretrained_bundle.replace_branches(create_enhanced_reader("fast"))
    duration = TrainingDuration(steps=_STEP_COUNT)
    trainer, export_bundle = create_trainer(inputs, settings, duration, initial_bundle, WorkerContext())
    trainer.train_until(1)
    enhancer = export_bundle("check").enhancer_bytes
    bundle = pretrained_bundle.replace_branches(
        ReaderBundle.from_engine(pretrained_bundle.spec.primary_branch.engine, enhancer)
    )
    LocalEvaluator(inputs.context.get(), 1).score_target(EvaluationTarget(bundle), inputs.validation_samples.get())
    return f"trained on {trainer.device.type}, exported and read in {time.perf_counter() - start_time:.0f} s"


def check_cluster(settings: SearchSettings) -> Iterator[str]:
    """Yield a message for each check that passes, and raise `TextsrError` at the first that fails."""
    language_bytes = {name: path.read_bytes() for name, path in find_language_files(settings.ocr.lang).items()}
    yield f"Language data: {', '.join(language_bytes)}, which is sent to the nodes through Ray."
    workspace_directory = resolve_persistent_path(settings.out)
    check_tracking_server(workspace_directory)
    if not settings.cluster.storage:
        create_output_directory(workspace_directory)
    store = TrialStore(settings.cluster.storage or workspace_directory)
    with connect_cluster(settings.cluster) as cluster:
        cluster.acquire_first_node()
        resources = cluster.reserve_resources(1)
        nodes_by_size = {(node.cpus, node.gpus): node for node in cluster.nodes if node.cpus}
        yield f"Nodes: {len(cluster.nodes)}, with {cluster.cpus} CPUs and {cluster.gpus} GPUs that PyTorch can use."
        yield f"Trials: {resources.count_slots(cluster.nodes)} at a time on those nodes, each with {resources}."
        cluster.check_node_access(store, [*settings.render.fonts, *settings.render.corpus])
        yield f"Storage: every node can access {store.root}."
        samples = list(render_lines("train", _LINE_COUNT, 2, seed=0))
        lines = ObjectHandle.put([TrainingLine.from_line_image(sample.lr_image, _LABEL) for sample in samples])
        context = ObjectHandle.put(EvaluationContext(settings.ocr, "line", language_bytes))
        pretrained_bundle = create_pretrained_bundle(settings.ocr)
        for node in nodes_by_size.values():
            gpu_fraction = resources.gpus if node.gpus else 0
            inputs = TrialInputs(context, ObjectHandle.put(samples), pretrained_bundle, 1, gpu_fraction, lines=lines)
            try:
                result = submit_task(_run_smoke_trial, inputs, gpus=gpu_fraction, node_id=node.id).get()
            except WorkerCrashError as error:
                raise TextsrError(f"A trial's process died on {node.name}.") from error
            yield f"{node.name}, with {node.cpus} CPUs and {node.gpus} GPUs: {result}."
