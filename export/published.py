"""Converts the checkpoint that the paper's authors published.

It follows a description of that file's layout, and has not been run on the file itself.
"""

import re
from dataclasses import replace

from torch import Tensor

from ..engine.backends.torch_network import build_network
from ..engine.errors import ModelError
from ..network import PRESETS, Network

# Its outputs are blank, A, T, C, G and padding.
OUTPUT_ORDER = [0, 1, 3, 4, 2]
RENAMED = {
    r"src_embed": "stem",
    r"stack_layers": "blocks",
    r"ffn\.layer_norm": "ffn.0",
    r"ffn\.w_1": "ffn.1",
    r"ffn\.w_2": "ffn.4",
    r"layer_norm": "norm",
    r"final_proj": "head",
    r"slf_attn\.branches\.0": "attention",
    r"slf_attn\.branches\.1": "convolution",
    r"w_q": "query",
    r"w_k": "key",
    r"w_v": "value",
    r"fc|linear2": "output",
    r"weight_linear": "taps",
}


def convert_published(published: dict[str, Tensor]) -> Network:
    weights = {}
    for name, tensor in published.items():
        name = name.removeprefix("module.")
        for old, new in RENAMED.items():
            name = re.sub(rf"\b({old})\b", new, name)
        if ".linear1." in name:
            halves = (name.replace("linear1", half) for half in ("value", "gate"))
            weights.update(zip(halves, tensor.chunk(2), strict=True))
        elif name.startswith("head."):
            weights[name] = tensor[OUTPUT_ORDER]
        elif not name.startswith("position_encoding"):
            weights[name] = tensor[:, :, None] if tensor.ndim == 3 else tensor
    paper = PRESETS["paper"]
    taps = [tensor for name, tensor in weights.items() if name.endswith("taps.weight")]
    if not taps or "norm.weight" not in weights:
        raise ModelError("this is not the published CATCaller checkpoint")
    kernels = tuple(len(tensor) // paper.convolution_heads for tensor in taps)
    return build_network(
        replace(paper, width=len(weights["norm.weight"]), kernels=kernels), weights
    )
