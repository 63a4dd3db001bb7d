"""The `config.toml` of Dorado and Bonito, and the kinds of model that are not run."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

MAX_SIZE, MAX_TAPS, MAX_STRIDE, MAX_LAYERS = 2048, 63, 16, 32
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
Taps = Annotated[int, Field(ge=1, le=MAX_TAPS)]
Stride = Annotated[int, Field(ge=1, le=MAX_STRIDE)]
History = Annotated[int, Field(ge=3, le=5)]
Number = Annotated[FiniteFloat, Field(ge=-1e4, le=1e4)]
Positive = Annotated[Number, Field(ge=1e-3)]
Share = Annotated[float, Field(ge=0, le=1)]
Function = Literal["swish", "tanh"] | None


class _Table(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Layer(_Table):
    """A setting that we do not know could change the arithmetic."""

    model_config = ConfigDict(extra="forbid")


class Conv(_Layer):
    type: Literal["convolution"]
    insize: Size
    size: Size
    winlen: Taps
    stride: Stride = 1
    padding: int = 0
    bias: bool = True
    activation: Function = None
    norm: Literal["batchnorm"] | None = None


class Clamp(_Layer):
    type: Literal["clamp"]
    min: Number
    max: Number


class Permute(_Layer):
    type: Literal["permute"]
    dims: tuple[Literal[2], Literal[0], Literal[1]]


class Lstm(_Layer):
    type: Literal["lstm"]
    insize: Size
    size: Size
    bias: bool = True
    reverse: bool = False


class Linear(_Layer):
    type: Literal["linear"]
    in_features: Size
    out_features: Size
    bias: bool | None = None
    """Where it is not stated, the weights tell."""


class Head(_Layer):
    type: Literal["linearcrfencoder"]
    insize: Size
    n_base: Literal[4]
    state_len: History
    bias: bool = True
    activation: Function = None
    scale: Positive = 1.0
    blank_score: Number | None = None
    expand_blanks: bool = True


Layer = Conv | Clamp | Permute | Lstm | Linear | Head


class Serial(_Layer):
    type: Literal["serial"]
    sublayers: Annotated[
        list[Annotated[Layer, Field(discriminator="type")]], Field(max_length=MAX_LAYERS)
    ]


class Fixed(_Layer):
    """The earlier generation's encoder, with Bonito's defaults."""

    features: Size = 768
    first_conv_size: Size = 4
    winlen: Taps = 19
    stride: Stride = 5
    activation: Function = "swish"
    norm: Literal["batchnorm"] | None = None
    rnn_type: Literal["lstm"] = "lstm"
    num_layers: Annotated[int, Field(ge=1, le=MAX_LAYERS)] = 5
    scale: Positive = 5.0
    blank_score: Number | None = None
    expand_blanks: bool = True

    def layers(self, history: int) -> list[Layer]:
        first, size = self.first_conv_size, self.features
        shapes = (1, first, 5, 1), (first, 16, 5, 1), (16, size, self.winlen, self.stride)
        convolutions = [
            Conv(
                type="convolution",
                insize=inputs,
                size=outputs,
                winlen=taps,
                stride=stride,
                padding=taps // 2,
                activation=self.activation,
                norm=self.norm,
            )
            for inputs, outputs, taps, stride in shapes
        ]
        lstms = [
            Lstm(type="lstm", insize=size, size=size, reverse=left % 2 == 1)
            for left in range(self.num_layers, 0, -1)
        ]
        head = Head(
            type="linearcrfencoder",
            insize=size,
            n_base=4,
            state_len=history,
            activation="tanh",
            scale=self.scale,
            blank_score=self.blank_score,
        )
        return [*convolutions, Permute(type="permute", dims=(2, 0, 1)), *lstms, head]


class GlobalNorm(_Table):
    state_len: History


class Labels(_Table):
    labels: tuple[Literal["N"], Literal["A"], Literal["C"], Literal["G"], Literal["T"]]


class RunInfo(_Table):
    sample_rate: Annotated[float, Field(ge=500, le=50_000)] = 4000


class Scaling(_Table):
    strategy: Literal["pa", "quantile", "med_mad"] | None = None


class Standardisation(_Table):
    standardise: bool = False
    mean: Number | None = None
    stdev: Positive | None = None


class Normalisation(_Table):
    quantile_a: Share = 0.2
    quantile_b: Share = 0.9
    shift_multiplier: Positive = 0.51
    scale_multiplier: Positive = 0.53


class Config(_Table):
    global_norm: GlobalNorm
    labels: Labels
    run_info: RunInfo = Field(default_factory=RunInfo)
    scaling: Scaling = Field(default_factory=Scaling)
    standardisation: Standardisation = Field(default_factory=Standardisation)
    normalisation: Normalisation = Field(default_factory=Normalisation)


def other_kind(table: dict[str, Any], name: str) -> str | None:
    """What the model is, if it is of a kind that is not run."""

    def setting(section: str, key: str) -> Any:
        found = table.get(section)
        return found.get(key) if isinstance(found, dict) else None

    types = set(re.findall(r"'type': '(\w+)'", str(table).lower()))
    kinds = {
        "a modified-base model": "modbases" in table,
        "a polishing or variant model": "feature_encoder" in table,
        "an RNA model": re.match("(res_)?rna", name)
        or str(setting("run_info", "sample_type")).lower().startswith("rna"),
        "a duplex model": "stereo" in name or setting("input", "features") not in (None, 1),
        "a transformer model": any("transformer" in each for each in types),
        "a factorised LSTM (flstm) model": any("flstm" in each for each in types),
        "a CTC model of Bonito's first generation": "block" in table,
    }
    return next((kind for kind, holds in kinds.items() if holds), None)


def read_config(table: dict[str, Any]) -> tuple[Config, list[Layer]]:
    """Raises a ValueError of one line."""
    section = ("encoder",)
    try:
        encoder = table.get("encoder")
        is_serial = isinstance(encoder, dict) and "type" in encoder
        network = (Serial if is_serial else Fixed).model_validate(encoder)
        section = ()
        config = Config.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, section + fault['loc']))}: {fault['msg']}") from error
    if isinstance(network, Serial):
        return config, network.sublayers
    return config, network.layers(config.global_norm.state_len)
