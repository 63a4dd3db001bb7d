// A stand-in for NVIDIA's driver, with two devices in host memory. A stream's work waits in a queue
// until something synchronises with it, so a missing wait gives wrong results. It checks contexts,
// handles and bounds, and reports at exit. The environment sets it up:
//   STANDIN_REPORT      a file for the report
//   STANDIN_MEMORY      the bytes that each device has
//   STANDIN_DRIVER, STANDIN_CAPABILITY   as in 13000 and 90
//   STANDIN_FAIL_AFTER  device 1 fails for good after this many waits
//   STANDIN_NO_WAIT     waiting for an event does nothing
//   STANDIN_NO_CAPTURE  every capture is spoilt
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "kernel.h"

using Work = std::vector<std::function<void()>>;

struct CUctx_st { int device, holders; size_t used; long waits; };
struct Owned { CUcontext owner; };
struct CUstream_st : Owned { Work queue, captured; bool capturing; };
struct CUevent_st : Owned { CUstream stream; };
struct CUgraph_st : Owned { Work work; };
struct CUgraphExec_st : CUgraph_st {};
struct CUmod_st : Owned { void* library; };
struct CUfunc_st { CUmodule module; const Kernel* kernel; };
struct Block { CUcontext owner; size_t size; bool pinned; };

static long setting(const char* name, long otherwise) {
    const char* value = getenv(name);
    return value ? atol(value) : otherwise;
}

static CUctx_st contexts[2] = {{0}, {1}};
static thread_local std::vector<CUcontext> stack;
static std::mutex state, emulator;
static std::map<size_t, Block> blocks;
static std::map<std::string, std::string> host_builds;
static std::set<const Owned*> handles, busy_streams[2];
static int misuses, pushed, refusals, graph_launches, process;

static CUresult misuse(const char* function, CUresult error) {
    fprintf(stderr, "libcuda: %s was misused, error %d\n", function, error);
    misuses++;
    return error;
}

static bool broken() { return stack.back()->device == 1 && stack.back()->waits > setting("STANDIN_FAIL_AFTER", 1L << 60); }
static size_t capacity() { return setting("STANDIN_MEMORY", 1L << 30); }

#define REQUIRE(condition, error) if (!(condition)) return misuse(__func__, CUDA_ERROR_##error)
#define LOCKED std::unique_lock lock(state)
#define IN_CONTEXT LOCKED; REQUIRE(!stack.empty() && stack.back()->holders, INVALID_CONTEXT)
#define OWN(handle) REQUIRE(handles.count(handle) && (handle)->owner == stack.back(), INVALID_HANDLE)
#define WORKING if (broken()) return CUDA_ERROR_ILLEGAL_ADDRESS

static bool inside(size_t address, size_t size, bool pinned) {
    auto after = blocks.upper_bound(address);
    if (after == blocks.begin()) return false;
    auto [start, block] = *--after;
    return address + size <= start + block.size && block.pinned == pinned && block.owner == stack.back();
}

template <typename Handle> static CUresult create(Handle** handle) {
    handles.insert(*handle = new Handle());
    (*handle)->owner = stack.back();
    return CUDA_SUCCESS;
}

template <typename Handle> static CUresult destroy(Handle* handle) {
    IN_CONTEXT; OWN(handle);
    handles.erase(handle);  // Never deleted, so that no later handle has the same address.
    return CUDA_SUCCESS;
}

static CUresult allocate(void** address, size_t size, bool pinned) {
    IN_CONTEXT; WORKING;
    REQUIRE(size, INVALID_VALUE);
    if (!pinned && stack.back()->used + size > capacity()) return refusals++, CUDA_ERROR_OUT_OF_MEMORY;
    stack.back()->used += pinned ? 0 : size;
    *address = memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xFF, size);
    blocks[(size_t)*address] = {stack.back(), size, pinned};
    return CUDA_SUCCESS;
}

static CUresult release(size_t address, bool pinned) {
    IN_CONTEXT;
    REQUIRE(blocks.count(address) && inside(address, 1, pinned), INVALID_VALUE);
    stack.back()->used -= pinned ? 0 : blocks[address].size;
    blocks.erase(address);
    free((void*)address);
    return CUDA_SUCCESS;
}

static CUresult enqueue(CUstream stream, std::function<void()> work) {
    OWN(stream); WORKING;
    (stream->capturing ? stream->captured : stream->queue).push_back(work);
    return CUDA_SUCCESS;
}

static CUresult copy(size_t target, size_t source, size_t size, bool down, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(inside(target, size, down) && inside(source, size, !down), INVALID_VALUE);
    return enqueue(stream, [=] { memcpy((void*)target, (void*)source, size); });
}

extern "C" {

void standin_build_for_host(const char* image, size_t size, const char* library) {
    LOCKED;
    host_builds[std::string(image, size)] = library;
}

__attribute__((destructor)) static void report() {
    FILE* file = process == getpid() && getenv("STANDIN_REPORT") ? fopen(getenv("STANDIN_REPORT"), "w") : nullptr;
    if (!file) return;
    fprintf(file, R"({"left": {"blocks": %zu, "handles": %zu, "contexts": %d, "pushed": %d, "misuses": %d},)"
        R"( "streams": [%zu, %zu], "refusals": %d, "graph_launches": %d})",
        blocks.size(), handles.size(), contexts[0].holders + contexts[1].holders, pushed, misuses,
        busy_streams[0].size(), busy_streams[1].size(), refusals, graph_launches);
    fclose(file);
}

#define ANSWER(target, value) { *target = value; return CUDA_SUCCESS; }
CUresult cuInit(unsigned) ANSWER(&process, getpid())
CUresult cuDriverGetVersion(int* version) ANSWER(version, setting("STANDIN_DRIVER", 13000))
CUresult cuDeviceGetCount(int* count) ANSWER(count, 2)
CUresult cuDeviceGet(CUdevice* device, int index) ANSWER(device, index)
CUresult cuGetErrorString(CUresult error, const char** text)
    ANSWER(text, error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "the device has failed")
CUresult cuCtxGetCurrent(CUcontext* context) ANSWER(context, stack.empty() ? nullptr : stack.back())
CUresult cuDeviceGetName(char* name, int size, CUdevice) { snprintf(name, size, "Stand-in"); return CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
    const int capability = setting("STANDIN_CAPABILITY", 90);
    if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) ANSWER(value, capability / 10)
    if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) ANSWER(value, capability % 10)
    return CUDA_ERROR_NOT_SUPPORTED;
}

// NVRTC asks, and carries on without.
CUresult cuGetExportTable(const void** table, const CUuuid*) { *table = nullptr; return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult* status) {
    static void* self = dlopen("libcuda.so.1", RTLD_NOW);
    const std::string plain = strcmp(name, "cuGraphInstantiate") ? name : "cuGraphInstantiateWithFlags";
    *function = dlsym(self, (plain + "_v2").c_str()) ?: dlsym(self, plain.c_str());
    if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    LOCKED; contexts[device].holders++;
    ANSWER(context, contexts + device)
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    LOCKED; REQUIRE(contexts[device].holders, INVALID_CONTEXT);
    if (--contexts[device].holders) return CUDA_SUCCESS;
    for (auto handle : handles) REQUIRE(handle->owner != contexts + device, CONTEXT_IS_DESTROYED);
    REQUIRE(!contexts[device].used, CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext) { return misuse(__func__, CUDA_ERROR_INVALID_CONTEXT); }
CUresult cuCtxPushCurrent(CUcontext context) { LOCKED; stack.push_back(context), pushed++; return CUDA_SUCCESS; }

CUresult cuCtxPopCurrent(CUcontext* context) {
    LOCKED; REQUIRE(!stack.empty(), INVALID_CONTEXT);
    if (context) *context = stack.back();
    stack.pop_back(), pushed--;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) { IN_CONTEXT; WORKING; ANSWER(free, (*total = capacity()) - stack.back()->used) }
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) { return allocate((void**)address, size, false); }
CUresult cuMemHostAlloc(void** address, size_t size, unsigned) { return allocate(address, size, true); }
CUresult cuMemFree(CUdeviceptr address) { return release(address, false); }
CUresult cuMemFreeHost(void* address) { return release((size_t)address, true); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t size, CUstream stream) { return copy(target, (size_t)source, size, false, stream); }
CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t size, CUstream stream) { return copy((size_t)target, source, size, true, stream); }

CUresult cuStreamCreate(CUstream* stream, unsigned) { IN_CONTEXT; WORKING; return create(stream); }
CUresult cuEventCreate(CUevent* event, unsigned) { IN_CONTEXT; WORKING; return create(event); }
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return destroy(graph); }
CUresult cuModuleUnload(CUmodule module) { return destroy(module); }

CUresult cuStreamSynchronize(CUstream stream) {
    IN_CONTEXT; OWN(stream);
    REQUIRE(!stream->capturing, STREAM_CAPTURE_UNSUPPORTED);
    const Work due = std::move(stream->queue);
    WORKING;
    lock.unlock();  // A network needs the GIL, whose holder may be waiting for this lock.
    for (auto& work : due) work();
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) { IN_CONTEXT; OWN(event); OWN(stream); WORKING; ANSWER(&event->stream, stream) }

CUresult cuEventSynchronize(CUevent event) {
    IN_CONTEXT; OWN(event);
    stack.back()->waits++;
    busy_streams[stack.back()->device].insert(event->stream);
    lock.unlock();
    return setting("STANDIN_NO_WAIT", 0) ? CUDA_SUCCESS : cuStreamSynchronize(event->stream);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) { IN_CONTEXT; return enqueue(stream, [=] { function(data); }); }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) { IN_CONTEXT; OWN(stream); WORKING; ANSWER(&stream->capturing, true) }

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    IN_CONTEXT; OWN(stream); REQUIRE(stream->capturing, ILLEGAL_STATE);
    const Work work = std::move(stream->captured);
    stream->capturing = false;
    if (setting("STANDIN_NO_CAPTURE", 0)) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    create(graph);
    ANSWER(&(*graph)->work, work)
}

CUresult cuGraphInstantiate(CUgraphExec* ready, CUgraph graph, unsigned long long) {
    IN_CONTEXT; OWN(graph); WORKING;
    create(ready);
    ANSWER(&(*ready)->work, graph->work)
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    IN_CONTEXT; OWN(ready);
    graph_launches++;
    return enqueue(stream, [=] { for (auto& work : ready->work) work(); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    IN_CONTEXT; WORKING;
    for (auto& [known, library] : host_builds)
        if (!memcmp(known.data(), image, known.size())) {
            create(module);
            ANSWER(&(*module)->library, dlopen(library.c_str(), RTLD_NOW))
        }
    return misuse(__func__, CUDA_ERROR_INVALID_IMAGE);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    IN_CONTEXT; OWN(module);
    const Kernel* kernel = ((const Kernel* (*)(const char*))dlsym(module->library, "find_kernel"))(name);
    REQUIRE(kernel, NOT_FOUND);
    ANSWER(function, (new CUfunc_st{module, kernel}))
}

CUresult cuLaunchKernel(
    CUfunction function, unsigned grid, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
    CUstream stream, void** arguments, void**
) {
    IN_CONTEXT; OWN(function->module);
    REQUIRE(grid && threads && threads <= 1024, INVALID_VALUE);
    const Kernel* kernel = function->kernel;
    std::vector<size_t> values(strlen(kernel->sizes));
    for (size_t i = 0; i < values.size(); i++) {
        memcpy(&values[i], arguments[i], kernel->sizes[i]);
        REQUIRE(kernel->sizes[i] < 8 || inside(values[i], 1, false), ILLEGAL_ADDRESS);
    }
    return enqueue(stream, [=]() mutable {
        std::vector<void*> pointers;
        for (auto& value : values) pointers.push_back(&value);
        std::lock_guard turn(emulator);
        kernel->run(grid, threads, pointers.data());
    });
}

}
