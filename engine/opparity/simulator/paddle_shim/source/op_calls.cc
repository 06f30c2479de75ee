// Surrounds each call of an op, in any mode, and records whether the op launched a kernel.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "opparity_sim.h"
#include "shim.h"

namespace shim {
namespace {

// Paddle takes a plain function for a kernel, so each needs one of its own.
constexpr size_t kMaxKernels = 1024;

struct Op {
  std::string name;
  std::vector<std::string> inputs;
  paddle::KernelFunc kernel;
};

std::vector<Op> ops;
std::string launches_file;
std::mutex mutex;
std::set<std::string> recorded;
std::atomic<unsigned> tallest_grid;
void (*on_throw)();

thread_local std::map<const phi::TensorBase*, std::string> input_names;
thread_local uint64_t launches_before;

// Written at once, since a script's process ends without a word.
void record(const std::string& line) {
  const std::lock_guard lock(mutex);
  if (recorded.insert(line).second) std::ofstream(launches_file, std::ios::app) << line + "\n";
}

void begin_call() {
  release_freed_tensors();
  launches_before = opparity_sim_launch_count();
}

void end_call(const std::string& op) {
  record((opparity_sim_launch_count() > launches_before ? "launched " : "called ") + op);
  input_names.clear();
  let_go_of_tensors();
  // The error of an empty launch is only a note, and must not reach the next op's own check.
  cudaGetLastError();
}

void name_inputs(const Op& op, paddle::CustomOpKernelContext& context) {
  for (size_t at = 0; at < std::min(op.inputs.size(), context.InputRange().size()); ++at) {
    const auto [first, end] = context.InputRangeAt(at);
    for (size_t each = first; each < end; ++each) {
      input_names.emplace(context.InputAt(each).impl().get(), "input " + op.inputs[at]);
    }
  }
}

void run_op(const Op& op, paddle::CustomOpKernelContext* context) {
  if (!is_enabled()) return op.kernel(context);
  begin_call();
  name_inputs(op, *context);
  try {
    op.kernel(context);
  } catch (...) {
    end_call(op.name);
    if (on_throw) on_throw();
    throw;
  }
  for (const Tensor& output : *context->AllMutableOutput()) adopt(output);
  end_call(op.name);
}

template <size_t number>
void enter(paddle::CustomOpKernelContext* context) {
  run_op(ops[number], context);
}

template <size_t... numbers>
paddle::KernelFunc entry(size_t number, std::index_sequence<numbers...>) {
  static constexpr paddle::KernelFunc entries[] = {enter<numbers>...};
  return entries[number];
}

}  // namespace

bool is_enabled() { return !launches_file.empty(); }

std::string role_of(const phi::DenseTensor& tensor) {
  const auto found = input_names.find(&tensor);
  return found == input_names.end() ? "tensor" : found->second;
}

// The builder has no getters, so this file is compiled with -fno-access-control.
Builder& set_kernel(Builder& (*real)(Builder&, paddle::KernelFunc), Builder& builder,
                    paddle::KernelFunc kernel) {
  PD_CHECK(ops.size() < kMaxKernels, "The CUDA simulator takes ", kMaxKernels, " ops at most.");
  ops.push_back({builder.name_, builder.info_ptr_->inputs_, kernel});
  return real(builder, entry(ops.size() - 1, std::make_index_sequence<kMaxKernels>()));
}

}  // namespace shim

// What the runner calls.
extern "C" {

// From now on, ops see the GPU. A line "called OP" or "launched OP" is appended to `launches_file`
// the first time that an op returns without a launch, or with one.
SHIM_EXPORT void opparity_shim_enable(const char* launches_file) {
  shim::launches_file = launches_file;
}

// `call` gets its turn before an op's exception reaches Paddle.
SHIM_EXPORT void opparity_shim_on_throw(void (*call)()) { shim::on_throw = call; }

// These surround a pybind11 function, which does not register with Paddle.
SHIM_EXPORT void opparity_shim_begin_call() { shim::begin_call(); }
SHIM_EXPORT void opparity_shim_end_call(const char* name) { shim::end_call(name); }

// The most blocks that a launch has had in y or z, since this was last asked.
SHIM_EXPORT unsigned opparity_shim_tallest_grid() { return shim::tallest_grid.exchange(0); }

// What nvcc makes of `<<<grid, block, shared_bytes, stream>>>`.
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream);

SHIM_EXPORT unsigned __wrap___cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                                        void* stream) {
  shim::tallest_grid = std::max({shim::tallest_grid.load(), grid.y, grid.z});
  return __cudaPushCallConfiguration(grid, block, shared_bytes, stream);
}
}
