"""`marginfit export`."""

from pathlib import Path
from typing import Annotated

import typer

from marginfit.cli.options import ModelFile
from marginfit.cli.printing import tell


def export(
    model: ModelFile,
    onnx: Annotated[Path, typer.Option("--onnx", metavar="F.onnx", help="The file to write.")],
) -> None:
    """Write a model, with its encoding, for ONNX Runtime."""
    from marginfit.io.write import check_output
    from marginfit.workflow.model_file import load
    from marginfit.workflow.onnx_export import export_onnx
    from marginfit.workflow.wording import count, quoted

    check_output(onnx, [model])
    graph = export_onnx(load(model), onnx).graph
    outputs = quoted(each.name for each in graph.output)
    tell(f"Wrote {onnx}, from {count(len(graph.input), 'input')} to {outputs}.")
