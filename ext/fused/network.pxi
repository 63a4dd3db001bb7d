# The network of `network/model.py`, a tile at a time.
#
# The features of a whole window pass from block to block. Within a block, each stage follows a few
# tiles behind the one before, so all else stays in the core's cache.

cdef enum:
    STEM_CHANNELS = 16
    STEM_TAPS = 5
    CRF_SCORE_LIMIT = 5

cdef float NORM_EPSILON = 1e-6

cdef struct Line:
    # The last 2 * reach + 1 tiles of some channels, each channel's frames in a row. To move on, the
    # whole line slides along its memory: a channel's new tile takes the place of the next one's
    # oldest, and nothing is copied.
    Rows middle
    int channels, reach

cdef struct Block:
    Matrix query_key_value, attention_output, value_gate, taps, convolution_output, first, second
    int kernel
    # The attention's blocks repeat every few tiles. For each of these: the frames from the tile to
    # its first key, and how many keys; and [heads, 2 * span, TILE] of bias.
    const int32_t* keys
    const float* bias
    const float* depthwise

cdef struct Shape:
    int stride, width, half, scores, span, ffn_kernel, reach, ffn_reach
    int attention_heads, attention_channels, convolution_heads, convolution_channels
    bint tap_softmax, crf

cdef struct Space:
    float* features
    float* lines[3]
    float* scratch
    float* mixed
    Codes codes


cdef Line start_line(float* memory, int channels, int reach) noexcept nogil:
    cdef Py_ssize_t stride = (2 * reach + 1) * TILE
    memset(memory, 0, channels * stride * sizeof(float))
    return Line(Rows(memory + reach * TILE, stride), channels, reach)


cdef Rows advance(Line* line, bint inside) noexcept nogil:
    """Moves on a tile and gives the new one to fill, which beyond the window is zero."""
    line.middle = later(line.middle, TILE)
    cdef Rows newest = later(line.middle, line.reach * TILE)
    if not inside:
        clear(newest, line.channels)
    return newest


cdef inline Rows features_of(const Shape* shape, Space* space, Py_ssize_t tile) noexcept nogil:
    return tile_at(space.features + tile * 2 * shape.half * TILE)


cdef void convolve_samples(
    Rows out, const float* signal, Py_ssize_t samples, Py_ssize_t tile, int stride,
    const float* weights, Rows phases,
) noexcept nogil:
    """The stem's first layer. A frame's samples become its channels: [stride, STEM_CHANNELS]."""
    cdef Py_ssize_t sample
    cdef int phase, frame
    for phase in range(stride + STEM_TAPS - 1):
        for frame in range(TILE):
            sample = (tile * TILE + frame) * stride + phase - STEM_TAPS // 2
            at(phases, phase)[frame] = signal[sample] if 0 <= sample < samples else 0
    for phase in range(stride):
        combine(
            from_channel(out, phase * STEM_CHANNELS), STEM_CHANNELS,
            weights + STEM_CHANNELS * STEM_TAPS, from_channel(phases, phase), STEM_TAPS,
            weights, STEM_TAPS, 1)
    gate(out, out, out, stride * STEM_CHANNELS)


cdef void run_stem(
    const Shape* shape, const float* weights, const Matrix* strided, const float* signal,
    Py_ssize_t tiles, Space* space,
) noexcept nogil:
    cdef int channels = shape.stride * STEM_CHANNELS
    cdef Line line = start_line(space.lines[0], channels, 1)
    cdef Rows newest, before, after, features
    cdef Range found
    cdef Py_ssize_t tile
    for tile in range(tiles + 1):
        newest = advance(&line, tile < tiles)
        if tile < tiles:
            convolve_samples(
                newest, signal, tiles * TILE * shape.stride, tile, shape.stride, weights,
                tile_at(space.scratch))
        if tile == 0:
            continue
        # The second layer reads the frame before, its own, and the first sample of the next.
        before, after = later(line.middle, -1), later(line.middle, 1)
        found = widened(widened(range_of(before, channels), line.middle, channels), after, STEM_CHANNELS)
        encode(&space.codes, 0, before, channels, found)
        encode(&space.codes, channels, line.middle, channels, found)
        encode(&space.codes, 2 * channels, after, STEM_CHANNELS, found)
        features = features_of(shape, space, tile - 1)
        product(features, strided, &space.codes)
        gate(features, features, features, 2 * shape.half)


cdef inline void norm_of(Norm* norm, const Shape* shape, Rows features) noexcept nogil:
    measure_norm(norm, features, 2 * shape.half, shape.width, NORM_EPSILON)


cdef void project(
    const Shape* shape, const Block* block, Rows features, Rows far, Rows near, Space* space
) noexcept nogil:
    """Gives the attention its queries, keys and values, and the convolution its gated values."""
    cdef Rows scratch = tile_at(space.scratch)
    cdef int channels = block.value_gate.outputs // 2
    cdef Norm norm
    norm_of(&norm, shape, features)
    quantise_normed(&space.codes, features, shape.half, &norm)
    product(far, &block.query_key_value, &space.codes)
    quantise_normed(&space.codes, from_channel(features, shape.half), shape.half, &norm)
    product(scratch, &block.value_gate, &space.codes)
    gate(near, scratch, from_channel(scratch, channels), channels)


cdef void add_attention(
    const Shape* shape, const Block* block, Rows features, Rows far, Py_ssize_t tile, Space* space
) noexcept nogil:
    cdef int head, size = shape.attention_channels, channels = shape.attention_heads * size
    cdef int phase = tile % (shape.span // TILE)
    cdef Rows mixed = tile_at(space.mixed), seen = later(far, block.keys[2 * phase])
    for head in range(shape.attention_heads):
        attend(
            from_channel(mixed, head * size), from_channel(far, head * size),
            from_channel(seen, channels + head * size), from_channel(seen, 2 * channels + head * size),
            size, block.keys[2 * phase + 1],
            block.bias + (phase * shape.attention_heads + head) * 2 * shape.span * TILE,
            tile_at(space.scratch))
    quantise(&space.codes, mixed, channels)
    add_product(features, &block.attention_output, &space.codes)


cdef void add_convolution(
    const Shape* shape, const Block* block, Rows features, Rows near, Space* space
) noexcept nogil:
    cdef int head, size = shape.convolution_channels, channels = shape.convolution_heads * size
    cdef Rows mixed = tile_at(space.mixed), taps = tile_at(space.scratch)
    quantise(&space.codes, near, channels)
    product(taps, &block.taps, &space.codes)
    for head in range(shape.convolution_heads):
        if shape.tap_softmax:
            softmax(taps, block.kernel)
        convolve_dynamic(
            from_channel(mixed, head * size), from_channel(near, head * size), size, taps, block.kernel)
        taps = from_channel(taps, block.kernel)
    quantise(&space.codes, mixed, channels)
    add_product(from_channel(features, shape.half), &block.convolution_output, &space.codes)


cdef void normed_product(
    Rows out, const Shape* shape, const Matrix* matrix, Rows features, Space* space
) noexcept nogil:
    cdef Norm norm
    norm_of(&norm, shape, features)
    quantise_normed(&space.codes, features, 2 * shape.half, &norm)
    product(out, matrix, &space.codes)


cdef void add_feed_forward(
    const Shape* shape, const Block* block, Rows features, Rows hidden, Space* space
) noexcept nogil:
    cdef Rows mixed = tile_at(space.mixed)
    cdef int channels = block.first.outputs
    if shape.ffn_kernel:
        convolve_depthwise(mixed, hidden, channels, block.depthwise, shape.ffn_kernel)
        gate(mixed, mixed, mixed, channels)
    else:
        mixed = hidden
        rectify(mixed, channels)
    quantise(&space.codes, mixed, channels)
    add_product(features, &block.second, &space.codes)


cdef void run_block(const Shape* shape, const Block* block, Py_ssize_t tiles, Space* space) noexcept nogil:
    cdef Line far = start_line(space.lines[0], block.query_key_value.outputs, shape.reach)
    cdef Line near = start_line(space.lines[1], block.value_gate.outputs // 2, shape.reach)
    cdef Line hidden = start_line(space.lines[2], block.first.outputs, shape.ffn_reach)
    cdef Rows features, new_far, new_near, new_hidden
    cdef Py_ssize_t front, tile
    for front in range(tiles + shape.reach + shape.ffn_reach):
        new_far, new_near = advance(&far, front < tiles), advance(&near, front < tiles)
        if front < tiles:
            project(shape, block, features_of(shape, space, front), new_far, new_near, space)
        tile = front - shape.reach
        new_hidden = advance(&hidden, 0 <= tile < tiles)
        if 0 <= tile < tiles:
            features = features_of(shape, space, tile)
            add_attention(shape, block, features, far.middle, tile, space)
            add_convolution(shape, block, features, near.middle, space)
            normed_product(new_hidden, shape, &block.first, features, space)
        tile -= shape.ffn_reach
        if tile >= 0:
            add_feed_forward(shape, block, features_of(shape, space, tile), hidden.middle, space)


cdef void run_head(
    float* out, const Shape* shape, const Matrix* head, Py_ssize_t tile, Space* space
) noexcept nogil:
    """A CRF's weights, or plain CTC's probabilities, as [TILE, the head's outputs]."""
    cdef Rows scores = tile_at(space.scratch)
    normed_product(scores, shape, head, features_of(shape, space, tile), space)
    if shape.crf:
        weigh_moves(scores, shape.scores, CRF_SCORE_LIMIT)
    else:
        softmax(scores, shape.scores)
    transpose(out, space.scratch, head.outputs)
