"""An encoder around any module that maps observations to features: the convolutional one, or a user's."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from foxfleet_core.config.schema import AgentSettings
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.encoders import MlpEncoder
from foxfleet_core.networks.normalizer import RunningNormalizer
from foxfleet_core.plugins import validate_output_shape
from foxfleet_core.spec import EnvSpec

_CHANNELS = (16, 32)
_MAX_FEATURE_MAP_SIDE = 12


class ExtractorEncoder(MlpEncoder):
    """`MlpEncoder` over `extractor(observations)`, which maps [rows, observation_size] to [rows, agent.hidden]."""

    stored_names: ClassVar = {"extractor": "extractor"}

    def __init__(self, spec: EnvSpec, settings: AgentSettings, extractor: nn.Module, normalizer: nn.Module) -> None:
        super().__init__(spec, settings, normalize=False, feature_count=settings.hidden)
        self.extractor, self.normalizer, self._observation_size = extractor, normalizer, spec.observation_size

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, 1)
        features = self.extractor(rows[:, : self._observation_size].float())
        if not torch.onnx.is_in_onnx_export():  # In a trace, sizes are tensors.
            validate_output_shape(self.extractor, "forward", features, (len(rows), self.linear.out_features))
        return self.apply_layer(torch.cat([features.to(rows.dtype), rows[:, self._observation_size :]], dim=1))


class ImageNormalizer(RunningNormalizer):
    """Maps each channel of the image to [0, 1] by its range. Pixels are treated alike, as a convolution expects."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec.observation_size)
        assert spec.image_shape is not None
        self._image_size, self._channel_count = spec.image_size, spec.image_shape[2]

    def observe(self, sample: Tensor) -> None:
        super().observe(sample)
        minima, maxima = self.bounds[:, : self._image_size].view(2, -1, self._channel_count)
        minimum, maximum = minima.amin(dim=0), maxima.amax(dim=0)
        scale = torch.where(maximum - minimum > 1e-20, 1 / (maximum - minimum), 1)
        self.scale[: self._image_size] = scale.repeat(len(minima))
        self.shift[: self._image_size] = (-minimum * scale).repeat(len(minima))


class ConvolutionalExtractor(nn.Module):
    """Two or more 3x3 convolutions, of stride 2 while a side is over 12 pixels, then a linear layer.

    The linear layer also reads the features that follow the image.
    """

    stored_names: ClassVar = {"convolutions": "convolutions", "linear": "linear"}

    def __init__(self, spec: EnvSpec, settings: AgentSettings) -> None:
        super().__init__()
        if spec.image_shape is None:
            raise FoxfleetError("agent.encoder: cnn needs an environment whose EnvSpec has an image_shape; use mlp")
        self._image_shape, self._image_size = spec.image_shape, spec.image_size
        (height, width, channels), layer_count = spec.image_shape, 0
        self.convolutions = nn.Sequential()
        while layer_count < len(_CHANNELS) or max(height, width) > _MAX_FEATURE_MAP_SIDE:
            stride = 2 if max(height, width) > _MAX_FEATURE_MAP_SIDE else 1
            output_channels = _CHANNELS[min(layer_count, len(_CHANNELS) - 1)]
            self.convolutions.extend([nn.Conv2d(channels, output_channels, 3, stride, padding=1), nn.ReLU()])
            height, width, channels = -(-height // stride), -(-width // stride), output_channels
            layer_count += 1
        self.linear = nn.Linear(height * width * channels + spec.observation_size - spec.image_size, settings.hidden)

    def forward(self, observations: Tensor) -> Tensor:
        images = observations[:, : self._image_size].reshape(-1, *self._image_shape).permute(0, 3, 1, 2)
        features = self.convolutions(images).flatten(1)
        return torch.relu(self.linear(torch.cat([features, observations[:, self._image_size :]], dim=1)))
