"""Resolving MLflow model URIs. Every inference call imports this module, so it must stay free of heavy imports."""

from os import PathLike


def resolve_model_uri(model: str | PathLike[str] | None) -> str | PathLike[str] | None:
    """Download `model` and return its directory if it is a `models:/` URI. Return any other value unchanged."""
    if isinstance(model, str) and model.startswith("models:/"):
        from textsr.tracking.registry import download_model  # imports MLflow

        return download_model(model)
    return model
