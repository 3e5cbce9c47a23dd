"""Exporting the agent network as an ONNX model. Each row is one agent's step, and no row reads another."""

import io
import warnings
from importlib.metadata import version

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn

from foxfleet.api.trained_model import TrainedModel
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.agent import AgentNetwork
from foxfleet_core.networks.encoders import NO_ACTION
from foxfleet_core.spec import EnvSpec

_OPSET = 13  # With IR version 7, which runtimes from 2021 on accept.
_OUTPUT_NAMES = ["action", "next_hidden", "q"]


class _GreedyStep(nn.Module):
    """`AgentNetwork.step` for one env, whose agents axis is the model's `rows`."""

    def __init__(self, network: AgentNetwork, spec: EnvSpec) -> None:
        super().__init__()
        self.network = network
        self._observation_dtype = torch.float16 if spec.dtype == "float16" else torch.float32

    def forward(
        self, agent: Tensor, observation: Tensor, available: Tensor, last_action: Tensor, hidden: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        observation = observation.to(self._observation_dtype).float()  # Rounded as in training.
        output = self.network.step(observation[None], last_action[None], hidden[None], agent)
        q = output.q[0]
        return torch.where(available, q, -torch.inf).argmax(dim=1), output.hidden[0], q


def export_onnx(trained: TrainedModel) -> onnx.ModelProto:
    """Return a self-contained model of one greedy step of `trained`'s agent network."""
    network, spec = trained.build_agent(), trained.spec
    module, hidden_size = _GreedyStep(network, spec).eval(), network.gru.hidden_size
    model = _trace_module(module, _generate_inputs(spec, hidden_size, row_count=2))
    model.producer_name, model.producer_version = "foxfleet", version("foxfleet")
    model.graph.name = "policy"
    model.doc_string = (
        f"Inputs, with a row for each agent that acts: agent (0 to {spec.agents - 1}), observation "
        f"[{spec.observation_size}], available [{spec.actions}], last_action, hidden [{hidden_size}].\n"
        f"Outputs: action, next_hidden, q. Start an episode with last_action {NO_ACTION} and hidden 0, then feed "
        "each agent its own action and next_hidden."
    )
    metadata = {"env": trained.config.env, "env_steps": trained.env_steps, "agents": spec.agents}
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.checker.check_model(model, full_check=True)
    for row_count in (1, 3):
        _validate_outputs(model, module, _generate_inputs(spec, hidden_size, row_count=row_count))
    return model


def _generate_inputs(spec: EnvSpec, hidden_size: int, *, row_count: int) -> dict[str, Tensor]:
    """Return random inputs by name, in the order of `_GreedyStep.forward`'s parameters."""
    generator = torch.Generator().manual_seed(0)
    return {
        "agent": torch.randint(spec.agents, (row_count,), generator=generator),
        "observation": torch.rand(row_count, spec.observation_size, generator=generator),
        "available": torch.ones(row_count, spec.actions, dtype=torch.bool),
        "last_action": torch.randint(NO_ACTION, spec.actions, (row_count,), generator=generator),
        "hidden": 2 * torch.rand(row_count, hidden_size, generator=generator) - 1,
    }


def _trace_module(module: _GreedyStep, inputs: dict[str, Tensor]) -> onnx.ModelProto:
    buffer, arguments = io.BytesIO(), tuple(inputs.values())
    # torch deprecates its TorchScript exporter, but the torch.export one (`dynamo=True`) targets opset 18 and later.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            arguments,
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=_OUTPUT_NAMES,
            opset_version=_OPSET,
            dynamo=False,
            dynamic_axes={name: {0: "rows"} for name in (*inputs, *_OUTPUT_NAMES)},
        )
    model = onnx.load_from_string(buffer.getvalue())
    # Shape inference loses the static sizes of the outputs in reshapes that depend on `rows`.
    for output, tensor in zip(model.graph.output, module(*arguments), strict=True):
        for dimension, size in zip(output.type.tensor_type.shape.dim[1:], tensor.shape[1:], strict=True):
            dimension.dim_value = size
    return model


def _validate_outputs(model: onnx.ModelProto, module: _GreedyStep, inputs: dict[str, Tensor]) -> None:
    """Raise if `model` and `module` differ on `inputs`, as they do when tracing has made a variable a constant."""
    _, *expected_outputs = module(**inputs)
    names = _OUTPUT_NAMES[1:]
    actual_outputs = ReferenceEvaluator(model).run(names, {name: tensor.numpy() for name, tensor in inputs.items()})
    for name, actual, expected in zip(names, actual_outputs, expected_outputs, strict=True):
        if not np.allclose(actual, expected.numpy(), rtol=1e-3, atol=1e-3):
            raise FoxfleetError(f"the ONNX model's output {name} differs from the checkpoint's, so no file was written")
