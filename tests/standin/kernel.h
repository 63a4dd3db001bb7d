// What kernels.cpp offers to libcuda.cpp.
struct Kernel {
    const char* sizes;  // Of its arguments, up to a 0. Those of 8 bytes are pointers.
    void (*run)(unsigned blocks, unsigned threads, void** arguments);
};
