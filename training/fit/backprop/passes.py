"""Takes a batch through the written-out layers, a window at a time on each thread."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ....network import Network
from ..losses import BatchLoss
from . import layers
from .layers import Floats, Layer, Prepared
from .weights import layer_weights


class WrittenPasses:
    def __init__(self, network: Network) -> None:
        self._network, self._threads = network, torch.get_num_threads()

    def __call__(self, signal: Tensor, loss: BatchLoss, weight: float) -> Tensor:
        weights = layer_weights(self._network)
        prepared = [Prepared(layer) for layer in weights]
        # The threads' shares are fixed, and summed in order, so that a resumed run is exact.
        shares = np.array_split(np.arange(len(signal)), min(self._threads, len(signal)))
        with ThreadPoolExecutor(len(shares), initializer=partial(torch.set_num_threads, 1)) as pool:
            results = list(pool.map(partial(self._share, prepared, signal, loss, weight), shares))
        torch.set_num_threads(self._threads)
        gradients = [
            torch.from_numpy(sum(own[index].gradients[name] for own, _ in results))
            for index, layer in enumerate(weights)
            for name in layer
        ]
        torch.autograd.backward([value for layer in weights for value in layer.values()], gradients)
        return torch.cat([losses for _, share in results for losses in share])

    def _share(
        self,
        prepared: list[Prepared],
        signal: Tensor,
        loss: BatchLoss,
        weight: float,
        windows: np.ndarray,
    ) -> tuple[list[Layer], list[Tensor]]:
        own = [Layer.of(layer) for layer in prepared]
        losses = []
        for window in windows.tolist():
            passes, scores = self._forward(own, signal[window].numpy())
            scores = torch.from_numpy(scores[None]).requires_grad_()
            found = loss(scores, slice(window, window + 1))
            gradient = torch.autograd.grad(found, scores, torch.full((1,), weight))[0][0].numpy()
            for layer in reversed(passes):
                gradient = layer.send(gradient)
                layer.close()
            losses.append(found.detach())
        return own, losses

    def _forward(self, own: list[Layer], signal: Floats) -> tuple[list[layers.Pass], Floats]:
        config, (first, *blocks, last) = self._network.config, own
        passes = [layers.stem(first, config, signal)]
        stream = next(passes[0])
        for index, block in enumerate(blocks):
            passes += [
                layers.mixing(block, config, index, stream),
                layers.feed_forward(block, stream),
            ]
        passes.append(layers.head(last, stream))
        *_, scores = map(next, passes[1:])
        return passes, scores
