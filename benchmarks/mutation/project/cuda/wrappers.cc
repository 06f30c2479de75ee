// Each CUDA family's op: it allocates the results, and calls the selected variant of the launcher.
#include "../wrappers.h"

using In = const Tensor&;

namespace fir_op {
Shapes shapes(const Shape& x, const Shape&) { return {x}; }
Tensors forward(In x, In w) {
  Tensor y = like(x);
  run(x, w, Written{y}, rows(x), width(x), width(w), x.stream());
  return {y};
}
Tensors backward(In x, In w, In, In dy) {
  Tensor dx = like(x), dw = like(w);
  run(x, w, dy, Written{dx}, Written{dw}, rows(x), width(x), width(w), w.stream());
  return {dx, dw};
}
}  // namespace fir_op
FAMILY(fir, {"X", "W"}, {"X", "W"}, {})

namespace prefix_sum_op {
Shapes shapes(const Shape& x) { return {x}; }
Tensors forward(In x) {
  Tensor y = like(x);
  run(x, Written{y}, rows(x), width(x), x.stream());
  return {y};
}
Tensors backward(In, In, In dy) { return forward(dy); }
}  // namespace prefix_sum_op
FAMILY(prefix_sum, {"X"}, {"X"}, {})

namespace prelu_op {
Shapes shapes(const Shape& x, const Shape&) { return {x}; }
Tensors forward(In x, In alpha) {
  Tensor y = like(x);
  run(x, alpha, Written{y}, size(x, 0), size(x, 1), width(x), x.stream());
  return {y};
}
Tensors backward(In x, In alpha, In, In dy) {
  Tensor dx = like(x), dalpha = like(alpha);
  run(x, alpha, dy, Written{dx}, Written{dalpha}, size(x, 0), size(x, 1), width(x), x.stream());
  return {dx, dalpha};
}
}  // namespace prelu_op
FAMILY(prelu, {"X", "Alpha"}, {"X", "Alpha"}, {})

namespace scatter_mean_op {
Shapes shapes(const Shape& x, const Shape&, int buckets) { return {{buckets, x[1]}}; }
Tensors forward(In x, In index, int buckets) {
  Tensor y = empty({buckets, width(x)}, x), counts = empty({buckets}, x);
  run(x, Indices{index}, Written{y}, Written{counts}, size(x, 0), width(x), buckets, x.stream());
  return {y};
}
Tensors backward(In x, In index, In, In dy, int buckets) {
  Tensor dx = like(x), counts = empty({buckets}, x);
  run(dy, Indices{index}, Written{dx}, Written{counts}, size(x, 0), width(x), buckets, x.stream());
  return {dx};
}
}  // namespace scatter_mean_op
FAMILY(scatter_mean, {"X", "Index"}, {"X"}, {"buckets: int"})

namespace swap_axes_op {
Shapes shapes(const Shape& x) { return {{x[0], x[2], x[1]}}; }
Tensors forward(In x) {
  Tensor y = empty(shapes(x.shape())[0], x);
  run(x, Written{y}, size(x, 0), size(x, 1), size(x, 2), x.stream());
  return {y};
}
Tensors backward(In x, In, In dy) {
  Tensor dx = like(x);
  run(dy, Written{dx}, size(x, 0), size(x, 1), size(x, 2), x.stream());
  return {dx};
}
}  // namespace swap_axes_op
FAMILY(swap_axes, {"X"}, {"X"}, {})
