"""Each piece of the fused kernel against plain NumPy. Nothing here needs more than NumPy and the
kernel, so that it also runs under an emulator."""

import numpy as np
import pytest
from catcaller.engine.backends.int8 import load_kernel, usable_instruction_sets
from catcaller.engine.backends.int8.layout import TILE, attention_tables
from catcaller.engine.backends.int8.weights import MIDDLE, pack_matrix, quantise_weights

LENGTHS = [1, 2, 15, 16, 17, 33, 100]
MARGIN = 64


@pytest.fixture(params=usable_instruction_sets())
def kernel(request):
    return load_kernel(request.param)


@pytest.fixture(params=LENGTHS)
def frames(request):
    return request.param


@pytest.fixture
def draw(frames):
    random = np.random.default_rng(frames)
    return lambda *shape: random.normal(size=shape).astype(np.float32)


def with_margins(values):
    return np.pad(np.ascontiguousarray(values), ((0, 0), (MARGIN, MARGIN)))


def by_tiles(probe, frames, *arrays):
    """Runs `probe(*arrays, frame)` over the frames, and gives the first array."""
    arrays = [with_margins(array) for array in arrays]
    for frame in range(MARGIN, MARGIN + frames, TILE):
        probe(*arrays, frame)
    return arrays[0][:, MARGIN:-MARGIN]


def multiplied(kernel, start, values, weights, bias=0.0, **options):
    """The product, then the codes, steps and middles that went into it."""
    packed, found = pack_matrix(weights, bias, kernel), []
    out = by_tiles(
        lambda out, values, frame: found.append(
            kernel.probe_product(out, values, packed, frame, **options)
        ),
        values.shape[1],
        start,
        values,
    )
    quads, step, middle = (
        np.hstack(part)[..., : out.shape[1]] for part in zip(*found, strict=True)
    )
    codes = quads[:, None] >> np.arange(0, 32, 8)[:, None] & 255
    return out, codes.reshape(values.shape).astype(int), step, middle


def softmax(values):
    weights = np.exp(values - values.max(0))
    return weights / weights.sum(0)


@pytest.mark.parametrize(("outputs", "inputs"), [(1, 4), (18, 64), (7, 68), (33, 176), (64, 520)])
@pytest.mark.parametrize("adding", [False, True])
def test_quantise_and_product(kernel, frames, draw, outputs, inputs, adding):
    values = draw(inputs, frames) * np.exp(3 * draw(frames)) + draw(frames)
    weights, bias, start = draw(outputs, inputs), draw(outputs), draw(outputs, frames)
    out, codes, step, middle = multiplied(kernel, start, values, weights, bias, adding=adding)
    decoded = (codes - MIDDLE) * step + middle
    assert codes.min() >= 0 and codes.max() <= 127
    assert (np.abs(decoded - values) <= 0.501 * step).all()
    assert (step <= (values.max(0).clip(0) - values.min(0).clip(max=0)) / 126.9).all()
    whole, units = quantise_weights(weights)
    assert (np.abs(whole * units[:, None] - weights) <= 0.501 * units[:, None]).all()
    assert (units < np.abs(weights).max(1) / 30).all()
    expected = whole * units[:, None] @ decoded + bias[:, None] + adding * start
    assert (np.abs(out - expected) <= 1e-5 * (1 + np.abs(weights) @ np.abs(values))).all()


@pytest.mark.parametrize("inputs", [4, 60, 64, 96, 192, 1028])
def test_the_worst_input_for_each_output_overflows_no_sum(kernel, inputs):
    random = np.random.default_rng(inputs)
    weights = np.concatenate(
        [
            random.normal(size=(12, inputs)),
            random.choice([-1, 1], (2, inputs)),
            np.ones((1, inputs)),
        ]
    ).astype(np.float32)
    values = np.hstack([weights.T > 0, weights.T < 0]).astype(np.float32)
    start = np.zeros((len(weights), values.shape[1]), np.float32)
    out, codes, step, middle = multiplied(kernel, start, values, weights)
    whole, units = quantise_weights(weights)
    sums = (out / units[:, None] - whole.sum(1)[:, None] * middle.astype(float)) / step
    assert set(codes.ravel()) == {0, 127}
    np.testing.assert_array_equal(np.rint(sums), whole @ (codes - MIDDLE))


def test_rounding_errors_cancel_where_inputs_go_together():
    random = np.random.default_rng(0)
    weights, mixing = random.normal(size=(32, 96)), random.normal(size=(8, 96))
    seen, unseen = random.normal(size=(2, 500, 8)) @ mixing
    plain, shared = (
        np.std(unseen @ (whole * units[:, None] - weights).T)
        for whole, units in (quantise_weights(weights), quantise_weights(weights, seen))
    )
    assert shared < plain / 2


@pytest.mark.parametrize("width", [6, 64, 190])
def test_norm(kernel, frames, draw, width):
    values = np.pad(3 * draw(width, frames) + draw(frames), ((0, -width % 4), (0, 0)))
    start, weights = np.zeros((1, frames), np.float32), draw(1, len(values))
    _, codes, step, middle = multiplied(kernel, start, values, weights, norm_width=width)
    expected = (values - values[:width].mean(0)) / values[:width].std(0)
    assert (np.abs((codes - MIDDLE) * step + middle - expected) <= 0.51 * step).all()
    assert step.max() < 0.1


@pytest.mark.parametrize("value", [0, 1e-30, -7, 1e15])
def test_a_frame_of_equal_channels(kernel, value):
    values, weights = np.full((8, 1), value, np.float32), np.ones((1, 8), np.float32)
    out, *_ = multiplied(kernel, np.zeros((1, 1), np.float32), values, weights)
    np.testing.assert_allclose(out, 8 * value, rtol=0.01, atol=1e-11)


@pytest.mark.parametrize("size", [1, 30, 1e6])
def test_activations(kernel, frames, draw, size):
    values, gates = draw(9, frames), size * draw(9, frames)
    sigmoid = (1 + np.tanh(gates.astype(float) / 2)) / 2
    gated = by_tiles(kernel.probe_gate, frames, values, values, gates)
    np.testing.assert_allclose(gated, values * sigmoid, rtol=2e-4, atol=1e-7)
    weights = by_tiles(kernel.probe_weigh_moves, frames, gates)
    np.testing.assert_allclose(weights, np.exp(5 * np.tanh(gates)), rtol=5e-4)
    shares = by_tiles(kernel.probe_softmax, frames, gates)
    np.testing.assert_allclose(shares, softmax(gates), rtol=3e-4, atol=1e-9)


@pytest.mark.parametrize("span", [16, 32, 48])
@pytest.mark.parametrize("shifted", [False, True])
def test_attention(kernel, frames, draw, span, shifted):
    queries, keys, values, shift = *draw(3, 12, frames), shifted * span // 2
    relative = draw(1, 2 * span - 1)
    table, bias = attention_tables(relative, span, shift)

    def attend(out, queries, keys, values, frame):
        phase = (frame - MARGIN) % span // TILE
        first, count = table[phase]
        kernel.probe_attend(
            out, queries, keys, values, bias[phase, 0, :count], frame + first, frame
        )

    out = by_tiles(attend, frames, queries, queries, keys, values)
    for frame in range(frames):
        seen = (frame + shift) // span * span - shift + np.arange(span)
        affinity = queries[:, frame] @ with_margins(keys)[:, MARGIN + seen]
        shares = softmax(affinity + relative[0, seen - frame + span - 1])
        expected = with_margins(values)[:, MARGIN + seen] @ shares
        np.testing.assert_allclose(out[:, frame], expected, atol=1e-3)


@pytest.mark.parametrize("size", [1, 5, 15, 41])
def test_convolutions(kernel, frames, draw, size):
    values, dynamic, fixed = draw(8, frames), draw(size, frames), draw(1 + size, 8)
    padded = np.pad(values, ((0, 0), (size // 2, size // 2)))
    unfolded = np.lib.stride_tricks.sliding_window_view(padded, size, 1)
    out = by_tiles(kernel.probe_convolve_dynamic, frames, values, values, dynamic)
    np.testing.assert_allclose(out, np.einsum("cft,tf->cf", unfolded, dynamic), atol=1e-4)
    out = by_tiles(
        lambda out, values, frame: kernel.probe_convolve_depthwise(out, values, fixed, frame),
        frames,
        values,
        values,
    )
    expected = np.einsum("cft,tc->cf", unfolded, fixed[1:]) + fixed[0, :, None]
    np.testing.assert_allclose(out, expected, atol=1e-4)
