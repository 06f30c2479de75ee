// What the wrappers of all families share. One source of a library includes it.
#pragma once

#include "paddle/extension.h"

#include <sys/time.h>

#include "variant.h"

using paddle::Tensor;
using Tensors = std::vector<Tensor>;
using Shape = std::vector<int64_t>;
using Shapes = std::vector<Shape>;
using Names = std::vector<std::string>;

static thread_local void* selected;

void enter(Entry wrapper, void* kernel, Context* context) {
  selected = kernel;
  wrapper(context);
}

// An output, or any other tensor that the kernel writes.
struct Written {
  const Tensor& tensor;
};

// A tensor of int64 indices.
struct Indices {
  const Tensor& tensor;
};

// Tensor::data throws on a tensor without elements.
template <typename T>
T* data(const Tensor& x) {
  return x.numel() == 0 ? nullptr : const_cast<T*>(x.data<T>());
}

inline const float* argument(const Tensor& x) { return data<float>(x); }
inline float* argument(Written x) { return data<float>(x.tensor); }
inline const int64_t* argument(Indices x) { return data<int64_t>(x.tensor); }
inline int64_t argument(int x) { return x; }
template <typename T>
T argument(T x) { return x; }

inline int64_t elements(const Tensor& x) { return x.numel(); }
inline int64_t elements(Written x) { return x.tensor.numel(); }
inline int64_t elements(Indices x) { return x.tensor.numel(); }
template <typename T>
int64_t elements(T) { return 0; }

// Ends the process with SIGVTALRM after this much CPU time. Zero stops the timer.
inline void limit_cpu_time(int64_t microseconds) {
  const itimerval timer{{0, 0}, {microseconds / 1000000, microseconds % 1000000}};
  setitimer(ITIMER_VIRTUAL, &timer, nullptr);
}

// Calls the selected kernel. An endless loop on a small case costs a second, not a whole timeout.
template <typename... Args>
void run(const Args&... args) {
  limit_cpu_time(1000000 + 1000 * (elements(args) + ...));
  reinterpret_cast<void (*)(decltype(argument(args))...)>(selected)(argument(args)...);
  limit_cpu_time(0);
}

inline Tensor empty(const Shape& shape, const Tensor& like) {
  return paddle::empty(shape, like.dtype(), like.place());
}

inline Tensor like(const Tensor& x) { return empty(x.shape(), x); }
inline int64_t size(const Tensor& x, int axis) { return x.shape()[axis]; }
inline int64_t width(const Tensor& x) { return x.shape().back(); }

inline int64_t rows(const Tensor& x) {
  int64_t count = 1;
  for (size_t axis = 0; axis + 1 < x.shape().size(); ++axis) count *= size(x, axis);
  return count;
}

// The op has one output. Its backward pass takes the inputs, the output and the output's gradient.
struct Signature {
  Names inputs;
  Names differentiable;
  Names attrs;
};

inline bool define(const char* name, Entry forward, Entry backward, const Signature& op,
                   paddle::InferShapeFunc shapes) {
  paddle::OpMetaInfoBuilder(name, 0)
      .Inputs(Names(op.inputs))
      .Outputs({"Out"})
      .Attrs(Names(op.attrs))
      .SetKernelFn(forward)
      .SetInferShapeFn(shapes)
      .SetInferDtypeFn([](const auto& dtypes, const auto&, const auto&) {
        return std::vector<paddle::DataType>{dtypes[0]};
      });
  Names saved = op.inputs, gradients;
  saved.insert(saved.end(), {"Out", paddle::Grad("Out")});
  for (const std::string& input : op.differentiable) gradients.push_back(paddle::Grad(input));
  paddle::OpMetaInfoBuilder(name, 1)
      .Inputs(std::move(saved))
      .Outputs(std::move(gradients))
      .Attrs(Names(op.attrs))
      .SetKernelFn(backward);
  return true;
}

// Follows the namespace NAME_op, which has `shapes`, `forward` and `backward`.
#define FAMILY(name, ...)                                                             \
  extern const Family name##_family{                                                  \
      PD_KERNEL(name##_op::forward), PD_KERNEL(name##_op::backward),                  \
      [](const char* op, Entry forward, Entry backward) {                             \
        return define(op, forward, backward, {__VA_ARGS__}, PD_INFER_SHAPE(name##_op::shapes)); \
      }};
