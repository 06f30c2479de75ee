// The sum of a list of tensors.
#include "paddle/extension.h"

#include "arithmetic.h"
#include "zoo.h"

#define KERNELS(X) \
  X(add_n_reversed, correct, "Adds from the last tensor to the first") \
  X(add_n_wide, correct, "A double accumulator") \
  X(add_n_odd_one_out, faulty, "Adds the tensors in pairs, and forgets an odd last one") \
  X(add_n_into_first, faulty, "Also leaves the sum in the first tensor") \
  X(add_n_last_bwd, faulty, "The last tensor's gradient is zero")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
Tensors forward(Variant v, const Tensors& inputs) {
  std::vector<T*> xs;
  for (const Tensor& input : inputs) xs.push_back(data<T>(input));
  const int64_t count = xs.size() - (v == add_n_odd_one_out ? xs.size() % 2 : 0);
  const Order order = v == add_n_wide ? Order::wide : Order::reversed;
  return {tabulate<T>(inputs[0], [&](int64_t i) {
    const T total = sum<T>(order, count, [&](int64_t j) { return xs[j][i]; });
    if (v == add_n_into_first) xs[0][i] = total;
    return total;
  })};
}

template <typename T>
Tensors backward(Variant v, const Tensors& inputs, const Tensor& incoming) {
  const T* g = data<T>(incoming);
  Tensors gradients;
  for (size_t j = 0; j < inputs.size(); ++j) {
    const bool lost = v == add_n_last_bwd && j + 1 == inputs.size();
    gradients.push_back(tabulate<T>(incoming, [&](int64_t i) { return lost ? 0 : g[i]; }));
  }
  return gradients;
}

Shapes shapes(const Shapes& xs) { return {xs[0]}; }
DataTypes dtypes(const DataTypes& xs) { return {xs[0]}; }

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({paddle::Vec("Xs")}) \
      .Outputs({"Out"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(PD_INFER_SHAPE(shapes)) \
      .SetInferDtypeFn(PD_INFER_DTYPE(dtypes)); \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({paddle::Vec("Xs"), paddle::Grad("Out")}) \
      .Outputs({paddle::Grad(paddle::Vec("Xs"))}) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
