"""Dorado and Bonito folders with random weights, and a plain PyTorch version of their networks."""

import zipfile

import numpy as np
import tomli_w
import torch
from torch import nn

R10_NAME = "dna_r10.4.1_e8.2_400bps_tiny@v5.0.0"
R9_NAME = "dna_r9.4.1_e8_tiny@v3.3"
PICOAMPS = {
    "scaling": {"strategy": "pa"},
    "standardisation": {"standardise": 1, "mean": 90.0, "stdev": 20.0},
}


def _config(history, encoder):
    return {
        "labels": {"labels": list("NACGT")},
        "input": {"features": 1},
        "global_norm": {"state_len": history},
        "encoder": encoder,
    }


def fixed_config(size=16, history=3, **changes):
    return _config(history, {"features": size, "stride": 5, "blank_score": 2.0} | changes)


def serial_config(size=16, history=3, last="tanh", clamps=False, bottleneck=0, blank=2.0):
    layers = []
    for inputs, outputs, taps, stride in ((1, 8, 5, 1), (8, 4, 3, 1), (4, size, 19, 6)):
        layers.append(
            {"type": "convolution", "insize": inputs, "size": outputs, "winlen": taps}
            | {"stride": stride, "padding": taps // 2, "norm": "batchnorm"}
            | {"activation": last if stride > 1 else "swish"}
        )
        layers += [{"type": "clamp", "min": -0.1, "max": 1.5}] * clamps
    layers.append({"type": "permute", "dims": [2, 0, 1]})
    layers += [{"type": "lstm", "size": size, "insize": size, "reverse": n % 2} for n in (1, 2, 3)]
    if bottleneck:
        layers.append({"type": "linear", "in_features": size, "out_features": bottleneck})
    head = {"type": "linearcrfencoder", "insize": bottleneck or size, "n_base": 4, "bias": False}
    layers.append(head | {"state_len": history} | ({} if blank is None else {"blank_score": blank}))
    layers += [{"type": "clamp", "min": -1.0, "max": 1.0}] * clamps
    return _config(history, {"type": "serial", "sublayers": layers})


def _sublayers(config):
    encoder = config["encoder"]
    if "sublayers" in encoder:
        return encoder["sublayers"]
    size, history = encoder["features"], config["global_norm"]["state_len"]
    shapes = (1, 4, 5, 1), (4, 16, 5, 1), (16, size, encoder.get("winlen", 19), encoder["stride"])
    keys, swish = ("insize", "size", "winlen", "stride"), {"activation": "swish"}
    head = {"type": "linearcrfencoder", "insize": size, "state_len": history, "scale": 5.0}
    return [
        *({"type": "convolution", **dict(zip(keys, each, strict=True))} | swish for each in shapes),
        {"type": "permute"},
        *({"type": "lstm", "size": size, "reverse": n % 2} for n in range(1, 6)),
        head | {"activation": "tanh", "blank_score": encoder["blank_score"]},
    ]


class Layer(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.table, get = table, table.get
        match table["type"]:
            case "convolution":
                taps = get("winlen")
                self.conv = nn.Conv1d(get("insize"), get("size"), taps, get("stride"), taps // 2)
                self.norm = nn.BatchNorm1d(get("size")) if get("norm") else nn.Identity()
            case "lstm":
                self.rnn = nn.LSTM(get("size"), get("size"))
            case "linear":
                self.linear = nn.Linear(get("in_features"), get("out_features"))
            case "linearcrfencoder":
                rows = 4 ** get("state_len") * (4 if "blank_score" in table else 5)
                self.linear = nn.Linear(get("insize"), rows, get("bias", True))

    def forward(self, x):
        get = self.table.get
        activation = {"swish": nn.SiLU, "tanh": nn.Tanh, None: nn.Identity}[get("activation")]()
        match get("type"):
            case "convolution":
                return activation(self.norm(self.conv(x)))
            case "permute":
                return x.permute(2, 0, 1)
            case "clamp":
                return x.clamp(get("min"), get("max"))
            case "lstm":
                return self.rnn(x.flip(0))[0].flip(0) if get("reverse") else self.rnn(x)[0]
        x = activation(self.linear(x)) * get("scale", 1)
        if "blank_score" not in self.table:
            return x
        return nn.functional.pad(x.unflatten(2, (-1, 4)), (1, 0), value=get("blank_score")).flatten(
            2
        )


def randomised(network, seed=0):
    """With enough gain that every layer matters to the scores."""
    torch.manual_seed(seed)
    for name, values in network.state_dict().items():
        if values.ndim > 1:
            values.normal_(0, (1 if "hh" in name else 2) / values[0].numel() ** 0.5)
        elif values.ndim:
            values.uniform_(0.5, 1.5) if name.endswith(("var", "weight")) else values.normal_(
                0, 0.3
            )
    return network.eval().requires_grad_(False)


def random_network(config, seed=0):
    return randomised(nn.Sequential(*map(Layer, _sublayers(config))), seed)


def in_our_layout(scores):
    """From ONT's [frames, windows, new state and (stay, base that leaves)], move by move."""
    states = scores.shape[2] // 5
    history, order = len(np.base_repr(states - 1, 4)), np.empty((5, states), int)
    for state in range(states):
        oldest_first = np.base_repr(state, 4).zfill(history)[::-1]
        order[0, state] = 5 * int(oldest_first, 4)
        for base in range(4):
            order[1 + base, state] = 5 * int(f"{oldest_first[1:]}{base}", 4) + 1 + state % 4
    return np.asarray(scores).transpose(1, 0, 2)[:, :, order.ravel()]


def write_tensor(path, values):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{path.stem}/data/0", np.asarray(values).tobytes())
        archive.writestr(f"{path.stem}/data.pkl", b"cno_such_module\nnever_loaded\n.")


def write_config(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.toml").write_text(tomli_w.dumps(config))
    return folder


def write_dorado(folder, config, network=None):
    """`network` is one of `random_network`, or of `bonito.nn`."""
    write_config(folder, config)
    network = random_network(config) if network is None else network
    pairs = zip(_sublayers(config), network, strict=True)
    for number, layer in enumerate(layer for table, layer in pairs if table["type"] != "clamp"):
        tensors = layer.state_dict()
        if norms := [each for each in layer.modules() if isinstance(each, nn.BatchNorm1d)]:
            tensors = nn.utils.fuse_conv_bn_eval(layer.conv, norms[0]).state_dict(prefix="conv.")
        for name, values in tensors.items():
            write_tensor(folder / f"{number}.{name}.tensor", values)
    return folder
