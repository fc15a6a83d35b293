"""The entry point that MLflow copies into a registered model ("models from code"), so that nothing is pickled.

A process that has already imported textsr runs the stored copy of this script against its own release. The script
therefore depends on one name, `textsr.tracking.served_model.ReaderModel`, which later releases must keep.
"""

from mlflow.models import set_model

from textsr.tracking.served_model import ReaderModel

set_model(ReaderModel())
