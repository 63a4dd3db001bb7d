"""The network's forward pass in INT8, fused so that a tile of frames stays in the core's cache.

`setup.py` compiles this once for each instruction set. Arrays come ready packed from
`engine/backends/int8/`, which also checks their shapes.
"""

import numpy as np

from libc.stdint cimport int32_t, uint32_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from posix.stdlib cimport posix_memalign

include "../vector.pxi"
include "../crf_passes.pxi"
include "rows.pxi"
include "dot.pxi"
include "product.pxi"
include "activations.pxi"
include "mixing.pxi"
include "network.pxi"

GROUP_OUTPUTS = GROUP
SUMS_IN_HALVES = bool(HALVES)


cdef void* address(array, dtype) except NULL:
    if array.dtype != dtype or not array.flags.c_contiguous:
        raise ValueError(f"the kernel takes contiguous arrays of {dtype}")
    return <void*><uintptr_t>array.ctypes.data


cdef float* floats(array) except NULL:
    return <float*>address(array, "float32")


cdef Matrix matrix_of(packed) except *:
    return Matrix(
        len(packed.terms), packed.quads, packed.run, <uint32_t*>address(packed.words, "uint32"),
        floats(packed.terms))


cdef void* allocate(size_t words) except NULL:
    """On a cache line, so that a row never straddles two."""
    cdef void* memory
    if posix_memalign(&memory, 4 * TILE, 4 * words):
        raise MemoryError
    return memory


cdef class _Workspace:
    cdef Space space

    def __cinit__(self, Py_ssize_t tiles, Py_ssize_t width, Py_ssize_t channels, Py_ssize_t reach):
        self.space.features = <float*>allocate(tiles * width * TILE)
        for number in range(3):
            self.space.lines[number] = <float*>allocate(
                (channels * (2 * reach + 1) + tiles + 2 * reach) * TILE)
        self.space.scratch = <float*>allocate(channels * TILE)
        self.space.mixed = <float*>allocate(channels * TILE)
        self.space.codes.quads = <uint32_t*>allocate(channels // 4 * TILE)

    def __dealloc__(self):
        free(self.space.features)
        for number in range(3):
            free(self.space.lines[number])
        free(self.space.scratch)
        free(self.space.mixed)
        free(self.space.codes.quads)


cdef class Network:
    cdef object packed
    cdef Shape shape
    cdef const float* stem
    cdef Matrix strided, head
    cdef Block* blocks
    cdef int depth

    def __cinit__(self, packed):
        self.packed, self.shape, self.depth = packed, packed.shape, len(packed.blocks)
        self.stem = floats(packed.stem)
        self.strided, self.head = matrix_of(packed.strided), matrix_of(packed.head)
        self.blocks = <Block*>allocate(self.depth * sizeof(Block) // 4)
        for number, block in enumerate(packed.blocks):
            self.blocks[number] = Block(
                matrix_of(block.query_key_value), matrix_of(block.attention_output),
                matrix_of(block.value_gate), matrix_of(block.taps),
                matrix_of(block.convolution_output), matrix_of(block.first), matrix_of(block.second),
                block.kernel, <int32_t*>address(block.keys, "int32"), floats(block.bias),
                floats(block.depthwise))

    def __dealloc__(self):
        free(self.blocks)

    def posterior(self, signal):
        cdef const Shape* shape = &self.shape
        cdef const float* samples = floats(signal)
        cdef Py_ssize_t tile, tiles = signal.size // (TILE * shape.stride)
        cdef int number
        if not tiles or signal.shape != (tiles * TILE * shape.stride,):
            raise ValueError(f"a window is a multiple of {TILE} frames")
        cdef _Workspace work = _Workspace(
            tiles, 2 * shape.half, self.packed.most_channels, max(shape.reach, shape.ffn_reach))
        result = np.empty((tiles * TILE, self.head.outputs), np.float32)
        cdef float* out = floats(result)
        with nogil:
            run_stem(shape, self.stem, &self.strided, samples, tiles, &work.space)
            for number in range(self.depth):
                run_block(shape, self.blocks + number, tiles, &work.space)
            for tile in range(tiles):
                run_head(out + tile * TILE * self.head.outputs, shape, &self.head, tile, &work.space)
            if shape.crf:
                crf_passes(NULL, out, tiles * TILE, shape.scores // 5)
        return np.ascontiguousarray(result[:, : shape.scores])


include "lstm.pxi"
include "probes.pxi"
