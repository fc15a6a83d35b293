"""`engines.json`: the identity of every engine of a workspace, so that a change of pretrained weights is noticed."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress

from textsr.training.settings import LineSettings
from textsr.utils.files import write_atomically
from textsr.workspace.posterior_cache import PosteriorCache
from textsr.workspace.trial_store import TrialStore
from textsr.workspace.workspace import Workspace

logger = logging.getLogger(__name__)


def update_engine_identities(
    workspace: Workspace, store: TrialStore, identities: Mapping[str, Mapping[str, str]]
) -> None:
    """Record `identities`, by engine, after discarding what `workspace` derived from any engine that has changed.

    That is the cached predictions and posteriors, the candidates that use its pretrained weights, and its unfinished
    trials in `store`, whose checkpoints lack the frozen layers. Fine-tuned readers contain their weights, and stay.
    """
    path = workspace.directory / "engines.json"
    stored = {}
    with suppress(FileNotFoundError, ValueError):  # earlier releases wrote no such file
        stored = dict(json.loads(path.read_bytes()))
    if changed_engines := {name for name, identity in identities.items() if stored.get(name, identity) != identity}:
        logger.info(
            f"The pretrained models of {', '.join(sorted(changed_engines))} have changed, so they are scored again."
        )
        workspace.cache_file.unlink(missing_ok=True)
        PosteriorCache(store).clear()
        for candidate in workspace.load_candidates():
            branches = workspace.get_spec(candidate).branches
            if candidate.kind != "trial" and any(
                it.engine in changed_engines and not it.fine_tuned_keys for it in branches
            ):
                workspace.remove_candidate(candidate)
        for record in workspace.trial_store.load_records():
            if (
                not record.has_ended
                and isinstance(record.settings, LineSettings)
                and record.settings.engine in changed_engines
            ):
                for trial_store in (store, workspace.trial_store):
                    trial_store.save_record(record.edited(state="stopped"))
    write_atomically(path, json.dumps(stored | dict(identities), indent=1))
