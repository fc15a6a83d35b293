"""Packaging a workspace's champion as an MLflow model."""

import importlib.metadata
import re
import tempfile
import time
from pathlib import Path

import mlflow
import numpy as np
import pandas
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus, Metric, Run
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, Object, Property, Schema
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from PIL import Image, ImageDraw

from textsr.imaging.transforms import encode_png
from textsr.ocr.registry import get_engine_spec, is_registered_engine
from textsr.reader.loading import find_required_language_files
from textsr.reader.spec import ReaderBundle
from textsr.tracking.run_record import DESCRIPTION_TAG, Champion
from textsr.tracking.served_model import BOX_FIELDS, SERVED_ARTIFACT
from textsr.workspace.workspace import Workspace

MODEL_KEY_TAG = "textsr.model"
_PACKAGE_DIRECTORY = Path(__file__).parent.parent


def _create_signature() -> ModelSignature:
    position_properties = [Property(name, DataType.long) for name in ("page", *BOX_FIELDS)]
    word = Object([Property("text", DataType.string), Property("confidence", DataType.double), *position_properties])
    return ModelSignature(
        inputs=Schema([ColSpec(DataType.binary, "image")]),
        outputs=Schema([ColSpec(DataType.string, "text"), ColSpec(Array(word), "words")]),
    )


def _create_input_example() -> pandas.DataFrame:
    image = Image.new("L", (96, 20), 255)
    ImageDraw.Draw(image).text((6, 2), "Invoice 4711", 0, font_size=13)
    return pandas.DataFrame({"image": [encode_png(np.asarray(image))]})


def _embed_language_files(bundle: ReaderBundle) -> ReaderBundle:
    """Return `bundle` with its pretrained language files stored as weights, so that a server need not install them."""
    language_bundle = ReaderBundle.from_engine(
        fine_tuned_weights={lang: path.read_bytes() for lang, path in find_required_language_files(bundle).items()}
    )
    branches = []
    for branch in bundle.spec.branches:
        if is_registered_engine(branch.engine) and get_engine_spec(branch.engine).uses_language_files:
            branch = branch.edited(
                fine_tuned_keys=language_bundle.spec.primary_branch.fine_tuned_keys | branch.fine_tuned_keys
            )
        branches.append(branch)
    return ReaderBundle(bundle.spec.edited(branches=branches), {**bundle.artifacts, **language_bundle.artifacts})


def list_pinned_requirements() -> list[str]:
    """Return the requirements for reading, each at the installed version, which is the one that was scored."""
    lines = (_PACKAGE_DIRECTORY / "requirements" / "reading.txt").read_text().splitlines()
    pinned = []
    for line in filter(None, (line.partition("#")[0].strip() for line in lines)):
        requirement = Requirement(line)
        try:
            version = Version(importlib.metadata.version(requirement.name)).public
            requirement.specifier = SpecifierSet(f"=={version}")
        except importlib.metadata.PackageNotFoundError:
            pass  # it is for another platform, or another distribution provides its module
        pinned.append(str(requirement))
    return pinned


def _save_model(workspace: Workspace, scratch_directory: Path, metadata: Model) -> Path:
    bundle = ReaderBundle.from_bytes(workspace.champion_file.read_bytes(), str(workspace.champion_file))
    served_path, model_directory = scratch_directory / "served.textsr", scratch_directory / "model"
    served_path.write_bytes(_embed_language_files(bundle).to_bytes())
    artifacts = {
        SERVED_ARTIFACT: served_path,
        "reader": workspace.champion_file,
        "onnx": workspace.enhancer_file,
        "tesseract": workspace.tesseract_directory,
    }
    mlflow.pyfunc.save_model(
        str(model_directory),
        mlflow_model=metadata,
        python_model=str(Path(__file__).with_name("pyfunc.py")),
        code_paths=[str(_PACKAGE_DIRECTORY)],  # not a requirement, because installing textsr installs PyTorch and Ray
        artifacts={name: path.resolve().as_uri() for name, path in artifacts.items() if path.exists()},
        signature=_create_signature(),
        input_example=_create_input_example(),
        pip_requirements=list_pinned_requirements(),
    )
    return model_directory


def log_champion_model(client: MlflowClient, run: Run, champion: Champion) -> str:
    """Log `champion` as an output of `run`, unless an earlier attempt did, and return the id of the logged model.

    `mlflow.pyfunc.log_model` is not used, because it depends on the calling program's active run and experiment.
    """
    run_id, experiment_id = run.info.run_id, run.info.experiment_id
    for model in client.search_logged_models([experiment_id], f"tags.`{MODEL_KEY_TAG}` = '{champion.key}'"):
        if model.status == LoggedModelStatus.READY:
            return str(model.model_id)
    name = re.sub(r"""[/:.%"']""", "_", champion.name)  # MLflow rejects these characters
    tags = {DESCRIPTION_TAG: champion.description, MODEL_KEY_TAG: champion.key}
    model = client.create_logged_model(experiment_id, name, run_id, tags, run.data.params)
    model_id: str = model.model_id
    metadata = Model(artifact_path=model.artifact_location, run_id=run_id, model_uuid=model_id, model_id=model_id)
    with tempfile.TemporaryDirectory(prefix="textsr-") as directory:
        client.log_model_artifacts(model_id, str(_save_model(Workspace(champion.workspace), Path(directory), metadata)))
    client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
    timestamp = int(1000 * time.time())
    metrics = [
        Metric(key, value, timestamp, step=0, model_id=model_id)
        for key, value in run.data.metrics.items()
        if key.startswith(("validation_", "test_"))
    ]
    client.log_batch(run_id, metrics)
    client.finalize_logged_model(model_id, LoggedModelStatus.READY)
    return model_id
