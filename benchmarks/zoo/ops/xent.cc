// Softmax cross-entropy with integer labels: one loss for each row.
#include "paddle/extension.h"

#include "arithmetic.h"
#include "zoo.h"

#define KERNELS(X) \
  X(xent_shifted, correct, "log(sum) - (x[label] - max), with a running sum") \
  X(xent_log_sum_exp, correct, "logsumexp(x) - x[label], with a Kahan sum") \
  X(xent_no_max, faulty, "Does not subtract the maximum") \
  X(xent_clamped, faulty, "Clamps the label's probability at 1e-12 before the logarithm") \
  X(xent_first_bwd, faulty, "Backward reads only the first row's incoming gradient") \
  X(xent_byte_label, faulty, "Keeps the label in one byte") \
  X(xent_writes_logits, faulty, "Backward leaves its result in the logits, to save memory") \
  X(xent_confident_rounding, faulty_in_training, \
    "Rounds a probability above 0.99 to half before subtracting 1") \
  X(xent_confident_skip, faulty_in_training, \
    "Gives no gradient to a row whose label has probability above 0.999")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
struct Row {
  T top, total;

  Row(Variant v, const T* x, int64_t classes) : top(v == xent_no_max ? 0 : largest(x, classes)) {
    const Order order = v == xent_log_sum_exp ? Order::kahan : Order::running;
    total = sum<T>(order, classes, [&](int64_t j) { return std::exp(x[j] - top); });
  }

  T probability(T logit) const { return std::exp(logit - top) / total; }
};

int64_t label_of(Variant v, const Tensor& labels, int64_t row) {
  const int64_t label = data<int64_t>(labels)[row];
  return v == xent_byte_label ? uint8_t(label) : label;
}

template <typename T>
Tensors forward(Variant v, const Tensor& logits, const Tensor& labels) {
  const int64_t n = rows(logits), c = width(logits);
  Tensor losses = empty({n}, logits);
  const T* x = data<T>(logits);
  T* loss = data<T>(losses);
  for (int64_t i = 0; i < n; ++i, x += c) {
    const Row<T> row(v, x, c);
    const T picked = x[label_of(v, labels, i)];
    if (v == xent_log_sum_exp) {
      loss[i] = row.top + std::log(row.total) - picked;
    } else if (v == xent_clamped) {
      loss[i] = -std::log(std::max(row.probability(picked), T(1e-12)));
    } else {
      loss[i] = std::log(row.total) - (picked - row.top);
    }
  }
  return {losses};
}

template <typename T>
Tensors backward(Variant v, const Tensor& logits, const Tensor& labels, const Tensor& incoming) {
  const int64_t n = rows(logits), c = width(logits);
  Tensor gradient = empty(logits.shape(), logits);
  T *x = data<T>(logits), *dx = data<T>(gradient);
  const T* g = data<T>(incoming);
  for (int64_t i = 0; i < n; ++i, x += c, dx += c) {
    const Row<T> row(v, x, c);
    const int64_t label = label_of(v, labels, i);
    T scale = g[v == xent_first_bwd ? 0 : i];
    if (v == xent_confident_skip && row.probability(x[label]) > T(0.999)) scale = 0;
    for (int64_t j = 0; j < c; ++j) {
      T p = row.probability(x[j]);
      if (v == xent_confident_rounding && p > T(0.99)) p = to_half(p);
      dx[j] = scale * (p - (j == label));
    }
    if (v == xent_writes_logits) std::copy(dx, dx + c, x);
  }
  return {gradient};
}

Shapes shapes(const Shape& logits, const Shape&) { return {leading(logits)}; }
DataTypes dtypes(DataType logits, DataType) { return {logits}; }

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({"Logits", "Labels"}) \
      .Outputs({"Loss"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(PD_INFER_SHAPE(shapes)) \
      .SetInferDtypeFn(PD_INFER_DTYPE(dtypes)); \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"Logits", "Labels", paddle::Grad("Loss")}) \
      .Outputs({paddle::Grad("Logits")}) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
