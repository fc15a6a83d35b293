"""The `textsr` command."""

from typing import Annotated

from typer import Exit, Option

from textsr.cli import datasets, inference, review, studies
from textsr.cli.error_handling import create_app, run_app
from textsr.cli.options import DATA_OPTIONS, WORKSPACE_OPTIONS, add_settings_options
from textsr.version import __version__

app = create_app("Recognize text in low-resolution images.")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"textsr {__version__}")
        raise Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command()(inference.read)
app.command()(inference.enhance)
app.command()(add_settings_options()(studies.search))
app.command()(add_settings_options(WORKSPACE_OPTIONS)(studies.combine))
app.command()(add_settings_options((*WORKSPACE_OPTIONS, "steps"))(studies.distil))
app.command()(studies.export)
app.command()(
    add_settings_options((*DATA_OPTIONS, "engine", "metric", "ignore_case", "ignore_punctuation"))(studies.evaluate)
)
app.command("import")(add_settings_options(DATA_OPTIONS)(datasets.import_data))
app.command()(review.review)
app.command()(inference.languages)
app.command()(add_settings_options(("out", "config", "address", "engine", "lang"))(studies.check))
app.command()(studies.ui)


def main() -> None:
    run_app(app)
