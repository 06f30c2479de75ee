// CUDA's functions that launch and describe kernels. A launch that a GPU would refuse is refused.
#include <fenv.h>
#include <sched.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include "allocations.h"
#include "device.h"
#include "findings.h"
#include "modules.h"
#include "opparity_sim.h"
#include "races.h"
#include "scheduler.h"

using namespace sim;

namespace {

// Starting a host thread costs about as much as running this many simulated ones.
constexpr u64 THREADS_PER_HOST_THREAD = 4096;
constexpr u64 GRID_WORKSPACE_BYTES = 64;

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// A launch's arguments may themselves launch kernels, so configurations nest.
thread_local std::vector<Configuration> configurations;

int chosen_order = -1, chosen_host_threads = 0;
u64 launch_count = 0, order_sensitive_count = 0;

std::map<std::string, u64>& launches_by_kernel() {
  static auto& counts = *new std::map<std::string, u64>;
  return counts;
}

bool is_reversed() {
  if (chosen_order >= 0) return chosen_order == OPPARITY_SIM_REVERSE;
  const char* order = getenv("OPPARITY_SIM_ORDER");
  return order && strcmp(order, "reverse") == 0;
}

u32 count_host_threads(const Launch& launch) {
  // Atomics from several host threads would add floats in a different order in every run.
  if (launch.has(GLOBAL_ATOMICS) || launch.has(FENCES) || launch.cooperative) return 1;
  u64 useful = std::min(launch.blocks, launch.blocks * launch.threads / THREADS_PER_HOST_THREAD);
  if (useful < 2) return 1;
  int allowed = chosen_host_threads;
  if (const char* text = getenv("OPPARITY_SIM_THREADS"); text && allowed <= 0) allowed = atoi(text);
  if (cpu_set_t cores; allowed <= 0 && sched_getaffinity(0, sizeof cores, &cores) == 0) {
    allowed = CPU_COUNT(&cores);
  }
  return std::clamp<s64>(allowed, 1, useful);
}

u64 volume(dim3 size) { return u64(size.x) * size.y * size.z; }

u64 static_shared_bytes(const Kernel& kernel) {
  u64 bytes = 0;
  for (const SharedArray& array : kernel.shared) bytes += array.reserved ? 0 : array.size;
  return bytes;
}

s64 dynamic_shared_limit(const Symbol& symbol) {
  if (symbol.dynamic_shared_limit >= 0) return symbol.dynamic_shared_limit;
  return s64(DEFAULT_SHARED_BYTES) - static_shared_bytes(*symbol.kernel);
}

u64 most_resident(const Configuration& asked, const Kernel& kernel) {
  u64 shared_bytes = asked.shared_bytes + static_shared_bytes(kernel);
  return LARGE_GPU_MULTIPROCESSORS * resident_blocks(volume(asked.block), shared_bytes);
}

// These two say what the launch asks for that a GPU would refuse, if anything.

std::string excess_of_shape(const Configuration& asked) {
  const u32 grid[] = {asked.grid.x, asked.grid.y, asked.grid.z};
  const u32 block[] = {asked.block.x, asked.block.y, asked.block.z};
  for (int i = 0; i < 3; i++) {
    if (grid[i] > MAX_GRID[i]) {
      return format("%u blocks in %c, where a GPU allows %u", grid[i], "xyz"[i], MAX_GRID[i]);
    }
    if (block[i] > MAX_BLOCK[i]) {
      return format("%u threads in a block's %c, where a GPU allows %u", block[i], "xyz"[i],
                    MAX_BLOCK[i]);
    }
  }
  if (volume(asked.block) <= MAX_BLOCK_THREADS) return "";
  return format("%lu threads in a block, where a GPU allows %u", volume(asked.block),
                MAX_BLOCK_THREADS);
}

std::string excess_for_kernel(const Configuration& asked, const Symbol& symbol) {
  const Kernel& kernel = *symbol.kernel;
  const u32* required = kernel.required_block;
  if (volume(asked.block) > kernel.max_threads) {
    return format("%lu threads in a block, where its __launch_bounds__ allow %u",
                  volume(asked.block), kernel.max_threads);
  }
  if (required[0] && memcmp(required, &asked.block, sizeof asked.block) != 0) {
    return format("another block than the (%u, %u, %u) that the kernel requires", required[0],
                  required[1], required[2]);
  }
  if (static_shared_bytes(kernel) > DEFAULT_SHARED_BYTES) {
    return format("%lu bytes of static shared memory, where a GPU allows %u",
                  static_shared_bytes(kernel), DEFAULT_SHARED_BYTES);
  }
  if (asked.shared_bytes <= u64(dynamic_shared_limit(symbol))) return "";
  return format(
      "%zu bytes of dynamic shared memory, where this kernel may have %ld. "
      "cudaFuncSetAttribute can raise that to %lu",
      asked.shared_bytes, dynamic_shared_limit(symbol),
      optional_shared_bytes() - static_shared_bytes(kernel));
}

std::vector<u8> pack_parameters(const Kernel& kernel, void** arguments) {
  std::vector<u8> packed;
  for (const Parameter& parameter : kernel.parameters) {
    packed.resize(parameter.offset + parameter.size);
    memcpy(packed.data() + parameter.offset, *arguments++, parameter.size);
  }
  return packed;
}

cudaError_t execute(const Symbol& symbol, const Configuration& asked, void** arguments,
                    bool cooperative) {
  const Kernel& kernel = *symbol.kernel;
  std::vector<u8> parameters = pack_parameters(kernel, arguments);
  Region* workspace = nullptr;
  if (cooperative) {
    workspace = allocate(GRID_WORKSPACE_BYTES, VARIABLE, "the grid's barrier");
    if (!workspace) return cudaErrorMemoryAllocation;
    memset(workspace->host, 0, GRID_WORKSPACE_BYTES);
  }

  Launch launch;
  launch.kernel = &kernel;
  launch.name = symbol.name.c_str();
  launch.shared_names = &symbol.shared_names;
  launch.shape = {{},
                  {asked.block.x, asked.block.y, asked.block.z},
                  {asked.grid.x, asked.grid.y, asked.grid.z},
                  u32(asked.shared_bytes),
                  0,
                  MULTIPROCESSORS,
                  workspace ? workspace->begin : 0,
                  parameters.data()};
  launch.threads = volume(asked.block);
  launch.blocks = volume(asked.grid);
  launch.most_resident = most_resident(asked, kernel);
  launch.cooperative = cooperative;
  launch.reverse = is_reversed();
  launch.global_cell_shift = __builtin_ctz(kernel.global_cell_bytes);
  launch.shared_cell_shift = __builtin_ctz(kernel.shared_cell_bytes);
  launch.reported = std::vector<std::atomic<bool>>(kernel.sites.count);
  u32 host_threads = count_host_threads(launch);
  launch.parallel = host_threads > 1;

  begin_races(launch);
  // Memory that the kernel cannot write cannot race, so its reads go unrecorded.
  for (u32 offset : kernel.written_pointers) {
    u64 pointer;
    memcpy(&pointer, parameters.data() + offset, sizeof pointer);
    if (Region* region = find_region(pointer); region && region->references) watch(launch, *region);
  }
  // The caller may flush subnormal numbers, as Paddle's CPU kernels do.
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  run_blocks(launch, host_threads);
  fesetenv(&callers);
  end_races();

  if (workspace) release(*workspace);
  return cudaError_t(launch.error.load());
}

// Sets the last error, and returns null, if there is no such kernel.
Symbol* find_kernel(const void* function) {
  Symbol* symbol = find_symbol(function);
  if (!symbol) {
    refuse(cudaErrorInvalidDeviceFunction, "launch",
           "A function that was passed to CUDA is no kernel.");
  }
  return symbol;
}

Symbol* load_kernel(const void* function) {
  Symbol* symbol = find_kernel(function);
  if (!symbol || load(*symbol)) return symbol;
  set_error(cudaErrorNotSupported);
  return nullptr;
}

cudaError_t launch_kernel(const void* function, const Configuration& asked, void** arguments,
                          bool cooperative) {
  RuntimeLock lock;
  Symbol* symbol = find_kernel(function);
  if (!symbol) return cudaPeekAtLastError();
  Place place = {symbol->name.c_str()};
  auto reject = [&](cudaError_t error, const std::string& excess) {
    report("fault", "launch", "The launch asks for " + excess + ".", place);
    return set_error(error);
  };

  if (std::string excess = excess_of_shape(asked); !excess.empty()) {
    return reject(cudaErrorInvalidConfiguration, excess);
  }
  if (!volume(asked.grid) || !volume(asked.block)) {
    report("note", "launch",
           "The launch has no threads. A GPU runs nothing, and cudaGetLastError then returns "
           "cudaErrorInvalidConfiguration.",
           place);
    return set_error(cudaErrorInvalidConfiguration);
  }
  if (!load(*symbol)) return set_error(cudaErrorNotSupported);
  if (std::string excess = excess_for_kernel(asked, *symbol); !excess.empty()) {
    return reject(cudaErrorInvalidValue, excess);
  }
  u64 room = most_resident(asked, *symbol->kernel);
  if (cooperative && volume(asked.grid) > room) {
    return reject(
        cudaErrorCooperativeLaunchTooLarge,
        format("%lu blocks to run at once, where a large GPU holds %lu", volume(asked.grid), room));
  }
  if (volume(asked.grid) > MOST_BLOCKS) {
    return unsupported(format("a grid of more than %lu blocks", MOST_BLOCKS));
  }

  launch_count++;
  launches_by_kernel()[symbol->name]++;
  order_sensitive_count += (symbol->kernel->traits & ORDER_SENSITIVE) != 0;
  if (cudaError_t error = execute(*symbol, asked, arguments, cooperative)) set_kernel_error(error);
  return cudaSuccess;
}

}  // namespace

// What nvcc makes of `kernel<<<...>>>(...)`.
#pragma GCC visibility push(default)
extern "C" {

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  if (configurations.empty()) return set_error(cudaErrorMissingConfiguration);
  const Configuration& asked = configurations.back();
  *grid = asked.grid;
  *block = asked.block;
  *shared_bytes = asked.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = asked.stream;
  configurations.pop_back();
  return cudaSuccess;
}

// A kernel's handle is the address of its host function.
cudaError_t __cudaGetKernel(const void** handle, const void* function) {
  *handle = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return launch_kernel(handle, {grid, block, shared_bytes, stream}, arguments, false);
}

}  // extern "C"
#pragma GCC visibility pop

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return launch_kernel(function, {grid, block, shared_bytes, stream}, arguments, false);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block,
                                        void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  return launch_kernel(function, {grid, block, shared_bytes, stream}, arguments, true);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  bool cooperative = false;
  for (unsigned i = 0; i < config->numAttrs; i++) {
    const cudaLaunchAttribute& attribute = config->attrs[i];
    switch (attribute.id) {
      case cudaLaunchAttributeCooperative: cooperative = attribute.val.cooperative; break;
      // These only allow an order or a speed, and demand nothing.
      case cudaLaunchAttributeIgnore:
      case cudaLaunchAttributePriority:
      case cudaLaunchAttributeAccessPolicyWindow:
      case cudaLaunchAttributeProgrammaticStreamSerialization: break;
      default: return unsupported(format("cudaLaunchKernelEx with attribute %d", attribute.id));
    }
  }
  Configuration asked = {config->gridDim, config->blockDim, config->dynamicSmemBytes,
                         config->stream};
  return launch_kernel(function, asked, arguments, cooperative);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  RuntimeLock lock;
  Symbol* symbol = load_kernel(function);
  if (!symbol) return cudaPeekAtLastError();
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = architecture(*symbol);
  attributes->maxThreadsPerBlock = symbol->kernel->max_threads;
  attributes->sharedSizeBytes = static_shared_bytes(*symbol->kernel);
  attributes->maxDynamicSharedSizeBytes = dynamic_shared_limit(*symbol);
  attributes->numRegs = 32;  // The most that never limits occupancy. Only ptxas knows the number.
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return cudaSuccess;
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) {
    return unsupported(format("cudaFuncSetAttribute of attribute %d", attribute));
  }
  RuntimeLock lock;
  Symbol* symbol = load_kernel(function);
  if (!symbol) return cudaPeekAtLastError();
  // No fault, since code may try a size and fall back. A launch that needs it is refused.
  if (value < 0 || value + static_shared_bytes(*symbol->kernel) > optional_shared_bytes()) {
    return set_error(cudaErrorInvalidValue);
  }
  symbol->dynamic_shared_limit = value;
  return cudaSuccess;
}

cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                          int threads, size_t shared_bytes) {
  RuntimeLock lock;
  Symbol* symbol = load_kernel(function);
  if (!symbol) return cudaPeekAtLastError();
  *blocks = resident_blocks(threads, shared_bytes + static_shared_bytes(*symbol->kernel));
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}

void opparity_sim_reset() {
  RuntimeLock lock;
  forget_findings();
  launch_count = order_sensitive_count = 0;
  launches_by_kernel().clear();
  set_kernel_error(cudaSuccess);
}

uint64_t opparity_sim_launch_count() {
  RuntimeLock lock;
  return launch_count;
}

uint64_t opparity_sim_order_sensitive_launch_count() {
  RuntimeLock lock;
  return order_sensitive_count;
}

size_t opparity_sim_launches(char* json, size_t capacity) {
  RuntimeLock lock;
  std::string members;
  for (const auto& [name, count] : launches_by_kernel()) {
    members += format("%s%s: %lu", members.empty() ? "" : ", ", json_string(name).c_str(), count);
  }
  return snprintf(json, capacity, "{%s}", members.c_str());
}

void opparity_sim_set_order(int order) {
  RuntimeLock lock;
  chosen_order = order;
}

void opparity_sim_set_host_threads(int count) {
  RuntimeLock lock;
  chosen_host_threads = count;
}
