"""`marginfit score`."""

from typing import Any

from marginfit.cli.options import READING, AsJson, Data, ModelFile, keywords, with_options
from marginfit.cli.printing import show


@with_options(READING)
def score(model: ModelFile, data: Data, as_json: AsJson = False, **options: Any) -> None:
    """Score a saved model on rows that have the target."""
    from marginfit.workflow.table_model import load_table_model

    show(load_table_model(model).score(data, **keywords(options)), as_json)
