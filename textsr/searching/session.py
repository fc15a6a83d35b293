"""A search session: one call on a workspace, and the interface that study scripts use."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from random import Random
from statistics import mean

from textsr.budget import DEFAULT_BUDGET_SECONDS, MIN_STARTUP_SECONDS, TimeBudget
from textsr.data.dataset import SPLITS, Dataset, Sample
from textsr.data.growth import compare_datasets
from textsr.data.importer import build_dataset, compute_format_1_source_key, compute_source_key, get_reimport_settings
from textsr.data.line_extraction import LINE_PADDING_PX
from textsr.data.synthetic.corpus import Corpus
from textsr.data.synthetic.fonts import FontLibrary
from textsr.decoding.word_prior import select_collection_words
from textsr.distributed.cluster import Cluster
from textsr.distributed.connection import connect_cluster
from textsr.distributed.evaluator import ClusterEvaluator
from textsr.distributed.ray_workarounds import resolve_persistent_path
from textsr.errors import TextsrError
from textsr.evaluation.cache import PredictionCache
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, adapt_settings_to_labels
from textsr.evaluation.label_order import adapt_metric_to_label_order
from textsr.imaging.transforms import encode_png
from textsr.ocr.pool import EnginePool
from textsr.ocr.registry import get_default_engines, get_engine_spec
from textsr.ocr.settings import OcrSettings
from textsr.ocr.tesseract.languages import find_language_files
from textsr.reader.spec import hash_content
from textsr.searching.calibration import Calibration, run_calibration
from textsr.searching.evaluate import count_leaked_samples
from textsr.searching.model_selection import write_bundled_models, write_selected_models
from textsr.searching.progress import ProgressLogger
from textsr.searching.rounds import archive_round, get_initial_model, load_start_model, register_start_models
from textsr.searching.settings import SearchSettings
from textsr.studies.combination import CombinationStudy, estimate_stage_seconds
from textsr.studies.fusion import FusionStudy
from textsr.studies.inference_options import search_inference_options
from textsr.studies.posterior_tasks import PosteriorScorer
from textsr.studies.search_space import select_trial_kinds
from textsr.studies.seed_grid import run_distillation, run_seed_grid
from textsr.studies.tuning import run_tuning_study
from textsr.tracking.store import check_tracking_server
from textsr.training.settings import TrainSettings
from textsr.trials.launcher import Launcher
from textsr.trials.line_dataset import LineDataset
from textsr.trials.monitor import TrialMonitor
from textsr.workspace.engine_identities import update_engine_identities
from textsr.workspace.leaderboard import Leaderboard
from textsr.workspace.posterior_cache import PosteriorCache
from textsr.workspace.trial_store import TrialStore
from textsr.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

_MAX_WORD_SAMPLE_COUNT = 5000  # training images whose labels give the word prior its collection words


@dataclass(frozen=True)
class Search:
    """An open search. Its studies share one budget, in the order in which they are called."""

    settings: SearchSettings
    budget: TimeBudget
    workspace: Workspace
    dataset: Dataset
    cluster: Cluster
    evaluator: ClusterEvaluator
    leaderboard: Leaderboard
    monitor: TrialMonitor
    launcher: Launcher
    calibration: Calibration
    line_dataset: LineDataset
    progress: ProgressLogger
    notes: list[str]  # for the report
    training_problems: list[str] = field(default_factory=list)  # why a study of this call could not train
    grid_ids: list[str] = field(default_factory=list)  # of the seed grids that this call ran

    def everything(self) -> None:
        """Run all the steps of `textsr search`: `try_untrained`, `tune` and `combine`."""
        self.try_untrained()
        self.tune(then_combine=True)
        self._combine_models(self._includes_voters)

    def try_untrained(self) -> None:
        """Search the inference options of the bundled models, unless the settings exclude those models."""
        if self.settings.shipped:
            self.progress.stage = "trying the options that need no training"
            allows_page_modes = "page_mode" not in self.settings.ocr.model_fields_set
            search_inference_options(self.leaderboard, self.budget, allows_page_modes)

    def tune(self, then_combine: bool = False) -> None:
        """Run or resume the tuning study over `settings.space`. With `then_combine`, leave time for `combine`."""
        self.progress.stage = "tuning"
        get_reserved_seconds = self._estimate_combine_seconds if then_combine else lambda: 0.0
        screening_samples, space = self.calibration.screening_samples, self.settings.space
        if problem := run_tuning_study(
            self.launcher, self.line_dataset, screening_samples, space, get_reserved_seconds
        ):
            logger.warning(problem)
            self.training_problems.append(problem)

    def grid(
        self, name: str, variants: Mapping[str, TrainSettings], seeds: int | None = None, usual_seeds: int = 1
    ) -> None:
        """Train every variant with several seeds, all for the same number of steps.

        Args:
            name: The study's name. Its best enhancer is written to `<name>.onnx`.
            variants: The training settings, by the label that the report shows.
            seeds: The number of seeds per variant. `--trials` overrides it.
            usual_seeds: The maximum number of seeds if `seeds` is None. The budget decides the actual number.
        """
        self.progress.stage = f"training the grid {name}"
        self.grid_ids.append(run_seed_grid(self.launcher, name, variants, seeds, usual_seeds).id)

    def distil(self, teacher: str, student: str | None = None) -> None:
        """Train one network to reproduce an enhancer, and write it to `distilled.onnx`.

        Args:
            teacher: A candidate's name, a bundled model's name or a file.
            student: The network to start from. By default, the teacher's highest-weighted member.
        """
        self.progress.stage = "distilling"
        run_distillation(self.launcher, teacher, student)

    def combine(self, vote: bool = True) -> None:
        """Combine readers by their weights, posteriors and votes, if `vote` is true, and then fuse enhancers."""
        if vote and not self.settings.fusion.members:
            self._combine_models(includes_voters=True)
        else:
            self._fuse_enhancers()

    def _combine_models(self, includes_voters: bool) -> None:
        fusion_seconds = self._estimate_fusion_seconds()
        if not self.settings.fusion.members:
            self.progress.stage = "combining readers"
            max_cost = self.settings.most_cost or math.inf
            study = CombinationStudy(
                self.leaderboard, self.posterior_scorer, self.budget, fusion_seconds, max_cost, self.launcher.add_note
            )
            study.combine_readers(includes_voters)
        if fusion_seconds and not self.training_problems:
            self.budget.restore_reserve(fusion_seconds)
        self._fuse_enhancers()

    def _fuse_enhancers(self) -> None:
        self.progress.stage = "fusing enhancers"
        has_enhancer = self.leaderboard.get_best_candidate("enhancer") is not None
        lines = self._load_fusion_lines() if has_enhancer else []
        self._fusion_study.fuse_enhancers(lines, self._lines_per_image)

    @property
    def posterior_scorer(self) -> PosteriorScorer:
        """Decodes readers on the cached posteriors of the validation split."""
        return PosteriorScorer(self.evaluator, PosteriorCache(self.launcher.store), self.leaderboard.validation_samples)

    @property
    def _includes_voters(self) -> bool:
        """False if only Tesseract was requested: that user wants speed or tesseract/, and a vote is 50 % slower."""
        has_only_tesseract = all(get_engine_spec(engine).uses_language_files for engine in self.leaderboard.engines)
        return not has_only_tesseract or self.workspace.manifest.uses_default_engines

    @property
    def _lines_per_image(self) -> float:
        """The number of training lines that take as long to read as a mean validation image."""
        lines, samples = self.line_dataset.lines, self.leaderboard.validation_samples
        if not lines or self.dataset.info.layout == "line":
            return 1
        return max(1, mean(len(sample.text or "") for sample in samples) / mean(len(line.text) or 1 for line in lines))

    @property
    def _fusion_study(self) -> FusionStudy:
        max_cost = self.settings.most_cost or math.inf
        return FusionStudy(
            self.leaderboard, self.evaluator, self.budget, self.settings.fusion, max_cost, self.launcher.add_note
        )

    def _estimate_fusion_seconds(self) -> float:
        return self.budget.estimate_fusion_seconds(self._fusion_study.estimate_min_seconds(self._lines_per_image))

    def _estimate_combine_seconds(self) -> float:
        budget, image_count = self.budget, len(self.leaderboard.validation_samples)
        seconds = self._estimate_fusion_seconds()
        if budget.cost_model.direct_engines:
            seconds += estimate_stage_seconds(budget, image_count)
        return seconds

    def _load_fusion_lines(self) -> list[Sample]:
        """Return the training lines as samples, shuffled with the search's seed."""
        if self.dataset.info.layout == "line":
            samples = self.dataset.load_scored_samples("train")
        else:
            samples = []
            for line in self.line_dataset.load_lines(self.budget.clock() + self.budget.get_time_limit("lines")):
                png_bytes = encode_png(line.pixels[LINE_PADDING_PX:-LINE_PADDING_PX, LINE_PADDING_PX:-LINE_PADDING_PX])
                samples.append(Sample(f"line {hash_content(png_bytes)}", "", "train", png_bytes, text=line.text))
        Random(self.settings.seed).shuffle(samples)
        return samples


def _resolve_settings(settings: SearchSettings, workspace: Workspace) -> SearchSettings:
    """Fill in unset OCR settings from `workspace`, and make the font and corpus paths absolute for the workers."""
    ocr = settings.ocr
    if workspace.exists:
        stored_values = workspace.manifest.ocr.model_dump(exclude_defaults=True)
        ocr = OcrSettings.model_validate(stored_values).edited(**ocr.model_dump(exclude_unset=True))
    render = settings.render.model_copy(
        update={name: tuple(path.resolve() for path in paths) for name, paths in settings.render}
    )
    return settings.model_copy(update={"ocr": ocr, "render": render})


def _select_engines(ocr: OcrSettings, workspace: Workspace) -> tuple[str, ...]:
    """Return the engines to search, primary first. They are the defaults if no call on `workspace` has named one."""
    get_engine_spec(ocr.engine).check_language(ocr.lang)
    is_engine_named = "engine" in ocr.model_fields_set
    if is_engine_named or (workspace.exists and not workspace.manifest.uses_default_engines):
        return (ocr.engine,)
    return get_default_engines(ocr.lang)


def _check_inputs(settings: SearchSettings, engines: tuple[str, ...]) -> None:
    """Raise `TextsrError` if the data source, a font, a corpus or the trial kinds of `settings` are unusable."""
    if settings.source and not settings.source.exists():
        raise TextsrError(f"There is no file or directory at {settings.source}.")
    FontLibrary(settings.render.fonts)  # each constructor validates its files
    Corpus(settings.render.corpus)
    select_trial_kinds(settings.space, engines)


def _load_dataset(settings: SearchSettings, workspace: Workspace, engine_identity: dict[str, str]) -> Dataset:
    """Return the dataset of `workspace`, after importing `settings.source` if the workspace does not have it yet."""
    if workspace.exists and settings.source is None:
        if settings.data.model_fields_set:
            logger.warning("The workspace's dataset is already imported, so the data settings are ignored.")
        return Dataset(workspace.dataset_file)
    source_key = compute_source_key(settings.source, settings.data)
    if not _has_source(workspace, settings, source_key):
        _import_dataset(settings, workspace, source_key, engine_identity)
    return Dataset(workspace.dataset_file)


def _has_source(workspace: Workspace, settings: SearchSettings, source_key: str) -> bool:
    if not workspace.exists:
        return False
    stored_key = workspace.manifest.source_key
    return stored_key == source_key or stored_key == compute_format_1_source_key(settings.source, settings.data)


def _import_dataset(
    settings: SearchSettings, workspace: Workspace, source_key: str, engine_identity: dict[str, str]
) -> None:
    logger.info(f"Importing {settings.source}." if settings.source else "Rendering the built-in dataset.")
    temporary_path = workspace.directory / ".incoming.parquet"
    data_settings = settings.data
    previous = Dataset(workspace.dataset_file) if workspace.exists else None
    if previous:
        data_settings = get_reimport_settings(previous, data_settings)
    try:
        dataset = build_dataset(
            settings.source, temporary_path, data_settings, lang=settings.ocr.lang, previous=previous
        )
        if previous:
            changes = compare_datasets(previous, dataset)
            if changes.is_grown and changes.stale_ids:
                workspace.cache_file.unlink(missing_ok=True)
            if changes.is_grown and dataset.info.fingerprint != workspace.manifest.dataset_fingerprint:
                archive_round(workspace)
            ocr = settings.ocr
            uses_default_engines = workspace.manifest.uses_default_engines
        else:
            ocr = adapt_metric_to_label_order(adapt_settings_to_labels(settings.ocr, dataset), dataset)
            uses_default_engines = "engine" not in ocr.model_fields_set
        workspace.install_dataset(dataset, source_key, ocr, engine_identity, uses_default_engines)
    finally:
        temporary_path.unlink(missing_ok=True)


def _iter_training_labels(dataset: Dataset) -> Iterator[str]:
    """Yield the training labels, except pseudo-labels, whose misreadings the word prior would then favor."""
    for sample in dataset.iter_samples("train", limit=_MAX_WORD_SAMPLE_COUNT, with_text=True):
        if sample.text and not sample.is_pseudo_labeled:
            yield sample.text


@contextmanager
def open_search(settings: SearchSettings, start_time: float | None = None) -> Iterator[Search]:
    """Validate `settings`, lock the workspace, import the data, start Ray and MLflow, and score the baselines.

    This writes no report; `finalization.run_search` does.

    Args:
        settings: The settings of the search.
        start_time: The `time.time()` from which the budget is counted. By default, now.

    Raises:
        TextsrError: A setting or the data is invalid or conflicts with the workspace, or the workspace is in use.
    """
    total_seconds = settings.budget or (math.inf if settings.steps else DEFAULT_BUDGET_SECONDS)
    budget = TimeBudget(total_seconds, start_time or time.time())
    workspace = Workspace(resolve_persistent_path(settings.out))
    settings = _resolve_settings(settings, workspace)
    engines = _select_engines(settings.ocr, workspace)
    engine_identity = EnginePool(settings.ocr).identity
    if workspace.exists:
        workspace.check_ocr_settings(settings.ocr, engine_identity)
    _check_inputs(settings, engines)
    start_model = load_start_model(settings.start_from, settings.ocr, engines) if settings.start_from else None
    # The bundled readers may need Tesseract's language files, whichever engines are searched.
    language_bytes = {name: path.read_bytes() for name, path in find_language_files(settings.ocr.lang).items()}
    check_tracking_server(workspace.directory)
    budget.check_remaining_time(MIN_STARTUP_SECONDS, "the baselines")
    with ExitStack() as stack:
        progress = ProgressLogger(budget)
        stack.enter_context(progress.log_periodically())
        stack.enter_context(workspace.acquire_lock())
        progress.stage = "importing the data"
        dataset = _load_dataset(settings, workspace, engine_identity)
        stored_ocr = workspace.manifest.ocr
        ocr = settings.ocr.model_copy(update={"normalisation": stored_ocr.normalisation, "metric": stored_ocr.metric})
        validation_samples = dataset.load_scored_samples("validation")
        split_counts = ", ".join(f"{dataset.count_samples(split)} {split}" for split in SPLITS)
        logger.info(f"Workspace {workspace.directory}: {dataset.info.source}; {split_counts} {dataset.info.layout}s.")
        needs_initial_models = settings.shipped and not workspace.champion_file.exists()
        if needs_initial_models:
            write_bundled_models(workspace, ocr, None if len(engines) > 1 else engines[0])
        storage = settings.cluster.storage
        store = TrialStore(storage).get_substore(workspace.manifest.id) if storage else workspace.trial_store
        identities = {name: EnginePool(ocr.edited(engine=name)).identity for name in engines[1:]}
        update_engine_identities(workspace, store, {engines[0]: engine_identity} | identities)

        progress.stage = "starting Ray"
        after_ray_shutdown = stack.enter_context(ExitStack())
        cluster = stack.enter_context(connect_cluster(settings.cluster))
        cluster.acquire_first_node()
        budget.node_wait_seconds = cluster.node_wait_seconds
        budget.cpu_count = min(cluster.cpus, cluster.ocr_cpus)
        # Created after Ray, so that MLflow's slow startup overlaps with the workers' instead of delaying it.
        monitor = after_ray_shutdown.enter_context(closing(TrialMonitor(workspace, store, validation_samples)))
        cache = stack.enter_context(closing(PredictionCache(workspace.cache_file)))
        evaluator = ClusterEvaluator(
            EvaluationContext(ocr, dataset.info.layout, language_bytes), cache, cluster.ocr_cpus
        )
        collection_words = select_collection_words(_iter_training_labels(dataset))
        leaderboard = Leaderboard(workspace, evaluator, validation_samples, engines, settings.shipped, collection_words)
        notes: list[str] = []

        def add_note(note: str) -> None:
            notes.append(note)
            logger.info(note)

        logger.info("Scoring the bundled models and the baselines.")
        progress.stage, progress.describe_trials = "scoring the baselines", monitor.describe_running_trials
        calibration = run_calibration(
            leaderboard, dataset, budget, settings.most_cost or math.inf, settings.data.most_scored, add_note
        )
        register_start_models(leaderboard, start_model)
        held_out_samples = [*validation_samples, *calibration.test_samples]
        if settings.start_from and (
            leaked_count := count_leaked_samples(settings.start_from, held_out_samples, ["train"])
        ):
            add_note(
                f"{settings.start_from} was trained on {leaked_count} of the validation and test images, so the "
                "scores of this search are optimistic."
            )
        if initial_model := get_initial_model(leaderboard):  # cached now, so the report needs no further time for it
            evaluator.score_target(EvaluationTarget(workspace.load_bundle(initial_model)), calibration.test_samples)
        if needs_initial_models:
            write_selected_models(leaderboard, settings.most_cost)
        yield Search(
            settings=settings,
            budget=budget,
            workspace=workspace,
            dataset=dataset,
            cluster=cluster,
            evaluator=evaluator,
            leaderboard=leaderboard,
            monitor=monitor,
            launcher=Launcher(settings, budget, leaderboard, dataset, evaluator, cluster, store, monitor, add_note),
            calibration=calibration,
            line_dataset=LineDataset(dataset, evaluator, calibration.detector_bundle),
            progress=progress,
            notes=notes,
        )
