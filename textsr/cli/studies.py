"""The commands that work on datasets and workspaces.

Typer names each command after its function. Each imports its dependencies when it runs, which keeps `--help` fast.
"""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from textsr.cli.script import reported_search
from textsr.errors import TextsrError

if TYPE_CHECKING:
    from textsr.searching.settings import SearchSettings
    from textsr.workspace.workspace import Workspace

WorkspaceOption = Annotated[Path, Option("--out", metavar="DIR", help="The workspace.")]


def search(settings: "SearchSettings") -> None:
    """Fine-tune readers on your images and their text, combine them, and write the best as best.textsr."""
    with reported_search(settings) as session:
        session.everything()


def _open_workspace(settings: "SearchSettings") -> "Workspace":
    """Return the workspace of `settings`, which must exist unless `settings.source` is given to create it."""
    from textsr.distributed.ray_workarounds import resolve_persistent_path
    from textsr.workspace.workspace import Workspace

    workspace = Workspace(resolve_persistent_path(settings.out))
    if not settings.source:
        workspace.check_exists()
    return workspace


def combine(
    settings: "SearchSettings",
    member: Annotated[
        list[str] | None, Option(help="Fuse only these enhancers; exactly two give the paper's experiment.")
    ] = None,
    exhaustive: Annotated[bool, Option("--exhaustive", help="Sweep every pair at step 0.01.")] = False,
) -> None:
    """Search the vote and the fusion weights again, over every model of the workspace."""
    _open_workspace(settings)
    fusion = {"members": member or settings.fusion.members, "exhaustive": exhaustive or settings.fusion.exhaustive}
    with reported_search(settings.edited(fusion=fusion)) as session:
        session.combine()


def distil(
    settings: "SearchSettings",
    teacher: Annotated[str | None, Argument(help="A model of the workspace.  [default: the one in best.onnx]")] = None,
    student: Annotated[
        str | None, Option(help="The network to start from.  [default: the teacher's highest-weighted member]")
    ] = None,
) -> None:
    """Distill an ensemble into one network, which becomes a candidate and distilled.onnx."""
    from textsr.report.summary import Summary

    workspace = _open_workspace(settings)
    if not teacher:
        summary = Summary.from_workspace(workspace)
        teacher = str(summary.enhancer or summary.champion)
    with reported_search(settings) as session:
        session.distil(teacher, student)


def export(
    name: Annotated[str, Argument(help="A trial or an ensemble, as the leaderboard names it.")],
    workspace_directory: WorkspaceOption = Path("workspace"),
    output_path: Annotated[
        Path | None,
        Option("--to", metavar="FILE", help="[default: NAME.onnx for an enhancer, else NAME.textsr, in the workspace]"),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a file with other content.")] = False,
) -> None:
    """Write any model of the workspace as one file: a reader as .textsr, or its enhancer as .onnx."""
    from textsr.workspace.workspace import Workspace

    workspace = Workspace(workspace_directory)
    workspace.check_exists()
    candidate = workspace.get_candidate(name)
    suffix = ".onnx" if workspace.get_spec(candidate).is_enhancer_only else ".textsr"
    output_path = output_path or workspace_directory / f"{name}{suffix}"
    if output_path.exists() and not overwrite:
        with tempfile.TemporaryDirectory(prefix="textsr-") as directory:
            exported_path = Path(directory, output_path.name)
            workspace.export_candidate(candidate, exported_path)
            if exported_path.read_bytes() != output_path.read_bytes():
                raise TextsrError(f"{output_path} exists and is not the model {name}; --overwrite replaces it.")
    else:
        workspace.export_candidate(candidate, output_path)
    print(output_path)


def evaluate(
    settings: "SearchSettings",
    model: Annotated[
        list[str] | None, Option(metavar="M", help="Repeat to compare several.  [default: the bundled model]")
    ] = None,
    all_images: Annotated[bool, Option("--all", help="Score every image, not only the test split.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score models by OCR on DATA, and compare them with RapidOCR alone, interpolation and the original images."""
    from textsr.report.tables import print_summary
    from textsr.searching.evaluate import evaluate_models
    from textsr.tracking.model_uri import resolve_model_uri

    if settings.source is None:
        raise TextsrError("Name the DATA to evaluate on.")
    models = {name: resolve_model_uri(name) or name for name in model or ["default"]}
    summary = evaluate_models(settings.source, models, settings.data, settings.ocr, all_images)
    if as_json:
        print(summary.model_dump_json(indent=1, include={"format", "dataset", "engine", "rows", "notes"}))
    else:
        print_summary(summary)


def check(settings: "SearchSettings") -> None:
    """Test a cluster before a long search: its nodes, devices and storage, and a tiny trial on each kind of node."""
    from textsr.searching.cluster_check import check_cluster

    for message in check_cluster(settings):
        print(message, flush=True)
    print("The cluster is ready.")


def ui(
    workspace_directory: WorkspaceOption = Path("workspace"),
    port: Annotated[int, Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000,
) -> None:
    """Serve MLflow's UI for the workspace, on localhost only."""
    from textsr.tracking.ui import serve_ui

    serve_ui(workspace_directory, port)
