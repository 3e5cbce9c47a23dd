"""`foxfleet export`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from foxfleet.cli.trained_options import Checkpoint, Force, TrainedRun, TrustCode
from foxfleet_core.errors import FoxfleetError


def export_policy(
    run: TrainedRun,
    out: Annotated[Path, typer.Option(help="The ONNX file.")] = Path("policy.onnx"),
    checkpoint: Checkpoint = "latest",
    force: Force = False,
    trust_code: TrustCode = False,
) -> None:
    """Write the agents' policy as an ONNX model, which runs without foxfleet."""
    if find_spec("onnx") is None:
        raise FoxfleetError('export needs onnx; in your clone of foxfleet, run: pip install ".[export]"')
    from foxfleet.api.onnx_export import export_onnx
    from foxfleet.api.trained_model import load_trained_model
    from foxfleet.outputs import validate_output_path, write_output

    validate_output_path(out, overwrite=force)
    trained = load_trained_model(run, checkpoint, trust_code=trust_code)
    model = export_onnx(trained)
    write_output(out, model.SerializeToString(), overwrite=force)
    print(f"Wrote the policy of step {trained.env_steps:,} to {out}.\n{model.doc_string}")
