# The LSTM networks of `engine/models/ont/`.
#
# The convolutions and the head take a window alone, with its frames as the lanes. An LSTM's frames
# follow one another, so there the lanes are different windows. No lane looks at another, so a
# window's result is the same wherever it is placed.

cdef enum Function:
    IDENTITY, SWISH, TANH

cdef struct Activation:
    int function
    float gain, low, high  # The function's result is multiplied, then clipped.

cdef struct Convolution:
    int inputs, outputs, taps, stride
    const float* weights  # [outputs, taps, inputs]
    const float* bias  # [outputs, TILE]
    Activation activation

cdef struct Recurrence:
    Matrix inputs, feedback  # Their outputs are [input, forget, candidate and output gate, unit].
    bint backwards

cdef enum:
    SCALE_ROWS = 2  # Stored codes are their quads, then a row of steps and a row of middles.


cdef inline Codes stored_codes(uint32_t* stored, int quads) noexcept nogil:
    cdef float* scales = <float*>stored + quads * TILE
    return Codes(stored, load(scales), load(scales + TILE))


cdef void store_codes(uint32_t* stored, Rows rows, int channels) noexcept nogil:
    cdef Codes codes
    cdef float* scales = <float*>stored + channels // 4 * TILE
    codes.quads = stored
    quantise(&codes, rows, channels)
    store(scales, codes.step)
    store(scales + TILE, codes.middle)


cdef inline void copy_lane(uint32_t* target, const uint32_t* source, int rows) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(rows):
        target[row * TILE] = source[row * TILE]


cdef inline Row tanh_of(Row value) noexcept nogil:
    return subtract(gated(row_of(2), value, 2), row_of(1))


cdef void activate(Rows rows, int channels, Activation activation) noexcept nogil:
    cdef Row value, low = row_of(activation.low), high = row_of(activation.high)
    cdef int channel
    for channel in range(channels):
        value = load(at(rows, channel))
        if activation.function == SWISH:
            value = gated(value, value, 1)
        elif activation.function == TANH:
            value = tanh_of(value)
        store(at(rows, channel), least(most(multiply(value, row_of(activation.gain)), low), high))


cdef void gather_taps(
    float* columns, const Convolution* layer, Rows planes, Py_ssize_t first
) noexcept nogil:
    """What the tile of outputs that begins at `first` reads, as [taps, inputs, TILE]."""
    cdef const float* source
    cdef int tap, channel, lane
    for tap in range(layer.taps):
        for channel in range(layer.inputs):
            source = at(planes, channel) + first * layer.stride + tap - layer.taps // 2
            if layer.stride == 1:
                store(columns, load(source))
            else:
                for lane in range(TILE):
                    columns[lane] = source[lane * layer.stride]
            columns += TILE


cdef void convolve_planes(
    Rows out, const Convolution* layer, Rows planes, Py_ssize_t length, float* columns
) noexcept nogil:
    """In FP32. What the last tile gives beyond `length` is set back to the padding's zero."""
    cdef Py_ssize_t tile, count = layer.taps * layer.inputs
    cdef int channel
    for tile in range((length + TILE - 1) // TILE):
        gather_taps(columns, layer, planes, tile * TILE)
        combine(
            later(out, tile * TILE), layer.outputs, layer.bias, tile_at(columns), count,
            layer.weights, count, 1)
        activate(later(out, tile * TILE), layer.outputs, layer.activation)
    for channel in range(layer.outputs):
        memset(at(out, channel) + length, 0, TILE * sizeof(float))


cdef void update_cells(float* cells, Rows gates, int size) noexcept nogil:
    """The units' outputs take the place of their input gates."""
    cdef Rows forget = from_channel(gates, size), candidate = from_channel(gates, 2 * size)
    cdef Rows output = from_channel(gates, 3 * size)
    cdef int unit
    # In short loops, whose steps the CPU can overlap.
    for unit in range(size):
        store(at(candidate, unit), tanh_of(load(at(candidate, unit))))
    gate(candidate, candidate, gates, size)
    gate(tile_at(cells), tile_at(cells), forget, size)
    for unit in range(size):
        store(cells + unit * TILE, add(load(cells + unit * TILE), load(at(candidate, unit))))
        store(at(candidate, unit), tanh_of(load(cells + unit * TILE)))
    gate(gates, candidate, output, size)


cdef void run_recurrence(
    const Recurrence* layer, uint32_t* features, const int32_t* owners, Py_ssize_t steps,
    uint32_t* state, uint32_t* parked, float* gates,
) noexcept nogil:
    """Replaces each step's codes by those of the layer's output.

    `owners` is [steps, TILE]: the window in each lane. `state` is the lanes' last codes, then their
    cells. When a lane passes to another window, that is exchanged through `parked`, which has a
    lane for each window and starts as zeros.
    """
    cdef int lane, quads = layer.feedback.quads, size = 4 * quads
    cdef int code_rows = quads + SCALE_ROWS, rows = code_rows + size
    cdef Py_ssize_t done, step
    cdef const int32_t* before = NULL
    cdef const int32_t* now
    cdef Codes codes
    for done in range(steps):
        step = steps - 1 - done if layer.backwards else done
        now = owners + step * TILE
        for lane in range(TILE):
            if before and before[lane] != now[lane]:
                copy_lane(lane_in(parked, before[lane], rows), state + lane, rows)
        for lane in range(TILE):
            if not before or before[lane] != now[lane]:
                copy_lane(state + lane, lane_in(parked, now[lane], rows), rows)
        before = now
        codes = stored_codes(features + step * code_rows * TILE, quads)
        product(tile_at(gates), &layer.inputs, &codes)
        codes = stored_codes(state, quads)
        add_product(tile_at(gates), &layer.feedback, &codes)
        update_cells(<float*>state + code_rows * TILE, tile_at(gates), size)
        store_codes(state, tile_at(gates), size)
        memcpy(features + step * code_rows * TILE, state, code_rows * TILE * sizeof(uint32_t))


cdef inline uint32_t* lane_in(uint32_t* tiles, Py_ssize_t place, int rows) noexcept nogil:
    """Places count through the lanes of one tile of `rows` rows after another."""
    return tiles + place // TILE * rows * TILE + place % TILE


def place_windows(lengths):
    """Each window's places, and the window at each place; idle lanes have one past the last.

    The windows are laid end to end and cut into equal lanes, so none waits for a longer one. A
    window that is cut begins in the later lane, and is over there before it goes on in the earlier.
    """
    steps = max(max(lengths), -(-sum(lengths) // TILE))
    owners, places, start = np.full(steps * TILE, len(lengths), np.int32), [], 0
    for number, length in enumerate(lengths):
        lanes, times = np.divmod(np.arange(start, start + length, dtype=np.int32), steps)
        places.append(np.sort(times * TILE + lanes))
        owners[places[number]] = number
        start += length
    return places, owners


cdef object zero_rows(Py_ssize_t rows):
    """On a cache line."""
    memory = np.zeros((rows + 1) * TILE, np.float32)
    first = TILE - memory.ctypes.data // 4 % TILE
    return memory[first : first + rows * TILE]


cdef class LstmNetwork:
    cdef object packed
    cdef Matrix strided, head
    cdef Activation head_activation
    cdef int size, stride, states

    def __cinit__(self, packed):
        self.packed, self.stride, self.states = packed, packed.stride, packed.states
        self.strided, self.head = matrix_of(packed.strided), matrix_of(packed.head)
        self.head_activation, self.size = packed.head_activation, self.strided.outputs

    def posteriors(self, signals):
        """Of each window in turn, as [frames, moves]. They may differ in length."""
        if not all(signal.size and signal.shape == (signal.size // self.stride * self.stride,) for signal in signals):
            raise ValueError("a window is a whole number of frames")
        places, owners = place_windows([signal.size // self.stride for signal in signals])
        features = zero_rows(len(owners) // TILE * (self.size // 4 + SCALE_ROWS))
        for signal, own in zip(signals, places):
            self._convolve(features, own, signal)
        for layer in self.packed.recurrences:
            self._recur(features, owners, len(signals), layer)
        for own in places:
            yield self._posterior(features, own)

    cdef _convolve(self, features, places, signal):
        cdef Convolution layer
        cdef Py_ssize_t tile, frame, margin = self.packed.margin, length = signal.size
        cdef int rows = self.size // 4 + SCALE_ROWS
        cdef Rows source, target
        cdef float* columns
        planes = np.zeros((1, length + 2 * margin), np.float32)
        planes[0, margin : margin + length] = signal
        for packed in self.packed.convolutions:
            layer = Convolution(
                packed.inputs, packed.outputs, packed.taps, packed.stride, floats(packed.weights),
                floats(packed.bias), packed.activation)
            columns_memory, length = zero_rows(layer.taps * layer.inputs), length // layer.stride
            columns, source = floats(columns_memory), Rows(floats(planes) + margin, planes.shape[1])
            if packed is not self.packed.convolutions[len(self.packed.convolutions) - 1]:
                result = np.zeros((layer.outputs, length + 2 * margin), np.float32)
                target = Rows(floats(result) + margin, result.shape[1])
                with nogil:
                    convolve_planes(target, &layer, source, length, columns)
                planes = result
        memory = zero_rows(self.size + max(rows, self.strided.quads))
        cdef uint32_t* stored = <uint32_t*>floats(memory) + self.size * TILE
        cdef uint32_t* steps = <uint32_t*>floats(features)
        cdef const int32_t* place = <int32_t*>address(places, "int32")
        cdef Codes codes
        codes.quads, target = stored, tile_at(floats(memory))
        with nogil:
            for tile in range((length + TILE - 1) // TILE):
                gather_taps(columns, &layer, source, tile * TILE)
                quantise(&codes, tile_at(columns), layer.taps * layer.inputs)
                product(target, &self.strided, &codes)
                activate(target, self.size, layer.activation)
                store_codes(stored, target, self.size)
                for frame in range(tile * TILE, min((tile + 1) * TILE, length)):
                    copy_lane(lane_in(steps, place[frame], rows), stored + frame % TILE, rows)

    cdef _recur(self, features, owners, Py_ssize_t windows, packed):
        cdef Recurrence layer = Recurrence(
            matrix_of(packed.inputs), matrix_of(packed.feedback), packed.backwards)
        cdef Py_ssize_t rows = self.size // 4 + SCALE_ROWS + self.size, steps = len(owners) // TILE
        memory = zero_rows(4 * self.size + rows * (windows // TILE + 2))
        cdef float* gates = floats(memory)
        cdef uint32_t* state = <uint32_t*>gates + 4 * self.size * TILE
        cdef uint32_t* codes = <uint32_t*>floats(features)
        cdef const int32_t* owner = <int32_t*>address(owners, "int32")
        with nogil:
            run_recurrence(&layer, codes, owner, steps, state, state + rows * TILE, gates)

    cdef _posterior(self, features, places):
        cdef Py_ssize_t tile, frame, frames = len(places), tiles = (frames + TILE - 1) // TILE
        cdef int move, moves = 5 * self.states, rows = self.size // 4 + SCALE_ROWS
        cdef int fixed = moves - self.head.outputs  # The stays, where their score is a constant.
        memory, result = zero_rows(moves + rows), np.empty((tiles * TILE, moves), np.float32)
        memory[: fixed * TILE] = self.packed.stay_weight
        cdef float* weights = floats(memory)
        cdef float* out = floats(result)
        cdef Rows scores = tile_at(weights + fixed * TILE)
        cdef uint32_t* stored = <uint32_t*>weights + moves * TILE
        cdef uint32_t* steps = <uint32_t*>floats(features)
        cdef const int32_t* place = <int32_t*>address(places, "int32")
        cdef Codes codes
        with nogil:
            for tile in range(tiles):
                for frame in range(tile * TILE, min((tile + 1) * TILE, frames)):
                    copy_lane(stored + frame % TILE, lane_in(steps, place[frame], rows), rows)
                codes = stored_codes(stored, self.size // 4)
                product(scores, &self.head, &codes)
                activate(scores, self.head.outputs, self.head_activation)
                for move in range(self.head.outputs):
                    store(at(scores, move), exponential(load(at(scores, move)), 1))
                transpose(out + tile * TILE * moves, weights, moves)
            crf_passes(NULL, out, frames, self.states)
        return result[:frames]
