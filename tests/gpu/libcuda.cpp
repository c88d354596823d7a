// A stand-in for NVIDIA's driver, against its real cuda.h. It runs the kernels' sources on the CPU, through the
// emulator's shim, and aborts on any call that the documentation of the driver's API forbids.
//
// STAND_IN_FOLDER   holds LABEL.cpp for each module, by the label in its image, and `flags` for their compiler
// STAND_IN_VERSION  what cuDriverGetVersion says
// STAND_IN_FAIL     "NAME N": call N of that function, from 1, fails, and so does all that follows

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

using Work = std::function<void()>;
using Kernel = int (*)(const void *, size_t, unsigned);

struct CUctx_st {};
struct CUstream_st { std::deque<Work> queue; size_t done; };
struct CUevent_st { CUstream stream; size_t until; };
struct CUfunc_st { Kernel run; size_t bytes; };
struct CUmod_st { void *library; std::map<std::string, CUfunc_st> functions; };
struct CUgraphNode_st { Work launch; };
struct CUgraph_st { std::deque<CUgraphNode_st> nodes; };
struct CUgraphExec_st { std::vector<Work> launches; };

namespace {

constexpr size_t DEVICE_BYTES = size_t{1} << 36, ROOM = size_t{1} << 32, GUARD = 256;

std::recursive_mutex mutex;
CUctx_st primary;
thread_local CUcontext current;
bool is_initialised, has_failed;
int retained;
std::set<const void *> alive;
std::set<CUstream> streams;
std::map<CUdeviceptr, size_t> on_device, pinned;
size_t used, in_use;

// The host cannot touch the device's memory, except while queued work runs.
char *const device = (char *)mmap(nullptr, DEVICE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

struct Unlocked {
    Unlocked() { if (!depth++) mprotect(device, used, PROT_READ | PROT_WRITE); }
    ~Unlocked() { if (!--depth) mprotect(device, used, PROT_NONE); }
    static inline int depth;
};

#define REQUIRE(...) \
    do if (!(__VA_ARGS__)) fprintf(stderr, "the stand-in for CUDA: %s needs %s\n", __func__, #__VA_ARGS__), abort(); while (0)

bool fails(const char *function) {
    static const char *const asked = getenv("STAND_IN_FAIL");
    static long calls;
    const size_t len = strlen(function);
    if (asked && !strncmp(asked, function, len) && asked[len] == ' ' && ++calls == atol(asked + len)) has_failed = true;
    return has_failed;
}

#define AFTER_INIT std::lock_guard lock(mutex); REQUIRE(is_initialised)
#define IN_CONTEXT AFTER_INIT; REQUIRE(current == &primary && retained > 0); if (fails(__func__)) return CUDA_ERROR_LAUNCH_FAILED

template <class T> CUresult create(T **handle) { return alive.insert(*handle = new T{}), CUDA_SUCCESS; }
// Handles leak, so that an address is never that of a new one.
CUresult destroy(const void *handle) { REQUIRE(alive.erase(handle)); return CUDA_SUCCESS; }
template <class T> T &live(T *handle) { REQUIRE(alive.count(handle)); return *handle; }

bool holds(const std::map<CUdeviceptr, size_t> &ranges, CUdeviceptr start, size_t bytes) {
    auto range = ranges.upper_bound(start);
    return range-- != ranges.begin() && start + bytes <= range->first + range->second;
}

bool is_known(CUdeviceptr start, size_t bytes) {
    const bool is_on_device = start - (CUdeviceptr)device < DEVICE_BYTES;
    REQUIRE(!is_on_device || holds(on_device, start, bytes));
    return is_on_device || holds(pinned, start, bytes);
}

// Work runs as late as it may.
void run(CUstream stream, size_t until) {
    Unlocked unlocked;
    while (stream->done < until) {
        const Work work = std::move(stream->queue.front());
        stream->queue.pop_front(), stream->done++;
        work();
    }
}

size_t queued(CUstream stream) { return stream->done + stream->queue.size(); }
CUresult drain(CUstream stream) { return run(stream, queued(stream)), CUDA_SUCCESS; }
CUresult queue(CUstream stream, Work work) { return live(stream).queue.push_back(std::move(work)), CUDA_SUCCESS; }

Work launch_of(CUfunction function, std::vector<unsigned> grid, std::vector<unsigned> block, unsigned shared, void **parameters, void **extra) {
    REQUIRE(grid[0] > 0 && grid[0] <= 0x7fffffff && grid[1] == 1 && grid[2] == 1);
    REQUIRE(block == std::vector<unsigned>{256, 1, 1} && shared == 0 && parameters && !extra && live(function).bytes <= 4096);
    const std::vector<char> copy((char *)*parameters, (char *)*parameters + function->bytes);
    return [=] { REQUIRE(live(function).run(copy.data(), copy.size(), grid[0]) == 0); };
}

std::string label_of(const char *image) {
    const auto *elf = (const Elf64_Ehdr *)image;
    REQUIRE(!memcmp(image, ELFMAG, SELFMAG) && elf->e_machine == EM_CUDA);
    const char mark[] = "biloba's module ", *found = (const char *)memmem(image, elf->e_shoff, mark, strlen(mark));
    REQUIRE(found);
    return found + strlen(mark);
}

}  // namespace

CUresult cuInit(unsigned flags) { REQUIRE(flags == 0); return is_initialised = true, CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = atoi(getenv("STAND_IN_VERSION")), CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult, const char **name) { return *name = "CUDA_ERROR_LAUNCH_FAILED", CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char **words) { return *words = "the stand-in was told to fail", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { AFTER_INIT; return *count = 1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *found, int index) { AFTER_INIT; REQUIRE(index == 0); return *found = 0, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int len, CUdevice) { AFTER_INIT; return snprintf(name, len, "the stand-in"), CUDA_SUCCESS; }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice) { AFTER_INIT; return *uuid = {}, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    AFTER_INIT;
    static const std::map<CUdevice_attribute, int> known = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9}, {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2},     {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2619000},  {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
    };
    REQUIRE(known.count(attribute));
    return *value = known.at(attribute), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) { AFTER_INIT; return retained++, *context = &primary, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { AFTER_INIT; REQUIRE(retained-- > 0); return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { AFTER_INIT; return *context = current, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { AFTER_INIT; REQUIRE(!context || context == &primary); return current = context, CUDA_SUCCESS; }

CUresult cuCtxSynchronize() {
    IN_CONTEXT;
    for (CUstream stream : streams) drain(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
    IN_CONTEXT;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    return create(stream), streams.insert(*stream), CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) { IN_CONTEXT; return drain(&live(stream)), streams.erase(stream), destroy(stream); }
CUresult cuStreamSynchronize(CUstream stream) { IN_CONTEXT; return drain(&live(stream)); }

// The first answer is that it is busy.
CUresult cuStreamQuery(CUstream stream) {
    IN_CONTEXT;
    return live(stream).queue.empty() ? CUDA_SUCCESS : (drain(stream), CUDA_ERROR_NOT_READY);
}

CUresult cuEventCreate(CUevent *event, unsigned) { IN_CONTEXT; return create(event); }
CUresult cuEventDestroy(CUevent event) { IN_CONTEXT; return destroy(event); }
CUresult cuEventRecord(CUevent event, CUstream stream) { IN_CONTEXT; return live(event) = {stream, queued(&live(stream))}, CUDA_SUCCESS; }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == 0 && live(event).stream);
    return queue(stream, [record = *event] { run(record.stream, record.until); });
}

// New memory holds NaN, and so does the guard after it.
CUresult cuMemAlloc(CUdeviceptr *start, size_t bytes) {
    IN_CONTEXT;
    REQUIRE(bytes > 0);
    const size_t page = sysconf(_SC_PAGESIZE), whole = (bytes + GUARD + page - 1) / page * page;
    if (bytes > ROOM - in_use || whole > DEVICE_BYTES - used) return CUDA_ERROR_OUT_OF_MEMORY;
    on_device[*start = (CUdeviceptr)device + used] = bytes;
    used += whole, in_use += bytes;
    Unlocked unlocked;
    return memset((void *)*start, 0xff, bytes + GUARD), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr start) {
    IN_CONTEXT;
    REQUIRE(on_device.count(start));
    const size_t bytes = on_device.extract(start).mapped();
    Unlocked unlocked;
    for (size_t at = bytes; at < bytes + GUARD; at++) REQUIRE(((unsigned char *)start)[at] == 0xff);
    return in_use -= bytes, madvise((void *)start, bytes, MADV_DONTNEED), CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(bytes > 0 && flags == 0);
    return pinned[(CUdeviceptr)(*start = memset(malloc(bytes), 0xff, bytes))] = bytes, CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *start) { IN_CONTEXT; REQUIRE(pinned.erase((CUdeviceptr)start)); return free(start), CUDA_SUCCESS; }

CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char value, size_t bytes, CUstream stream) {
    IN_CONTEXT;
    return queue(stream, [=] { REQUIRE(holds(on_device, start, bytes)); memset((void *)start, value, bytes); });
}

// Only pinned memory is copied apart from the host. The rest is read at once, or written before the call returns.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    IN_CONTEXT;
    const bool is_pageable = !is_known(to, bytes) || !is_known(from, bytes);
    queue(stream, [=] {
        REQUIRE(is_pageable || (is_known(to, bytes) && is_known(from, bytes)));
        memcpy((void *)to, (void *)from, bytes);
    });
    return is_pageable ? drain(stream) : CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    const std::string folder = getenv("STAND_IN_FOLDER"), stem = folder + "/" + label_of((const char *)image);
    // Several processes may build it at once.
    const std::string own = "'" + stem + std::to_string(getpid()) + "'";
    const std::string build = "c++ @'" + folder + "/flags' '" + stem + ".cpp' -o " + own + " && mv " + own + " '" + stem + ".so'";
    REQUIRE(access((stem + ".so").c_str(), R_OK) == 0 || system(build.c_str()) == 0);
    create(module);
    REQUIRE(((*module)->library = dlopen((stem + ".so").c_str(), RTLD_NOW)));
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    const auto *bytes = (const size_t *)dlsym(live(module).library, (name + std::string("_bytes")).c_str());
    if (!bytes) return CUDA_ERROR_NOT_FOUND;
    alive.insert(*function = &(module->functions[name] = {(Kernel)dlsym(module->library, name), *bytes}));
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT;
    for (auto &[name, function] : live(module).functions) destroy(&function);
    return destroy(module);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
    IN_CONTEXT;
    REQUIRE(live(function).run && threads == 256 && shared == 0);
    return *blocks = 5, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **parameters, void **extra) {
    IN_CONTEXT;
    return queue(stream, launch_of(function, {gx, gy, gz}, {bx, by, bz}, shared, parameters, extra));
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) { IN_CONTEXT; REQUIRE(flags == 0); return create(graph); }
CUresult cuGraphDestroy(CUgraph graph) { IN_CONTEXT; return destroy(graph); }

// Nodes that do not depend on each other may run in any order, so each must follow the one before.
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *needs, size_t count, const CUDA_KERNEL_NODE_PARAMS *p) {
    IN_CONTEXT;
    auto &nodes = live(graph).nodes;
    REQUIRE(nodes.empty() ? count == 0 : count == 1 && *needs == &nodes.back());
    REQUIRE(!p->kern && !p->ctx);
    nodes.push_back({launch_of(p->func, {p->gridDimX, p->gridDimY, p->gridDimZ}, {p->blockDimX, p->blockDimY, p->blockDimZ},
                               p->sharedMemBytes, p->kernelParams, p->extra)});
    return *node = &nodes.back(), CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    IN_CONTEXT;
    REQUIRE(flags == 0);
    create(executable);
    for (const auto &node : live(graph).nodes) (*executable)->launches.push_back(node.launch);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    IN_CONTEXT;
    for (const Work &launch : live(executable).launches) queue(stream, launch);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) { IN_CONTEXT; return destroy(executable); }
