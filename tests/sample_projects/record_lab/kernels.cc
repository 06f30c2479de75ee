// Ops with each kind of argument. Every gradient goes wrong while the variable FAULT is set.
#include "paddle/extension.h"

#include <cmath>
#include <cstdlib>

using paddle::Tensor;
using Tensors = std::vector<Tensor>;

static float fault() { return std::getenv("FAULT") ? 1.01f : 1.0f; }

template <typename F>
static Tensor filled(const Tensor& like, F value) {
  Tensor out = paddle::empty_like(like);
  for (int64_t i = 0; i < out.numel(); ++i) out.data<float>()[i] = value(i);
  return out;
}

static float at(const Tensor& x, int64_t i) { return x.data<float>()[i]; }

Tensors Wave(const Tensor& x) { return {filled(x, [&](int64_t i) { return std::sin(at(x, i)); })}; }

Tensors WaveGrad(const Tensor& x, const Tensor& g) {
  // It is also wrong on one shape, while ODD_SHAPE is set.
  float scale = std::getenv("ODD_SHAPE") && x.shape()[0] == 37 ? 2 : fault();
  return {filled(x, [&](int64_t i) { return scale * at(g, i) * std::cos(at(x, i)); })};
}

PD_BUILD_OP(wave).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Wave));
PD_BUILD_GRAD_OP(wave)
    .Inputs({"X", paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .SetKernelFn(PD_KERNEL(WaveGrad));

Tensors Gate(const paddle::optional<Tensor>& shift, const Tensor& a, const Tensor& b, float k) {
  return {filled(a, [&](int64_t i) { return k * at(a, i) * at(b, i) + (shift ? at(*shift, i) : 0); })};
}

Tensors GateGrad(const Tensor& a, const Tensor& b, const Tensor& g, float k) {
  return {filled(a, [&](int64_t i) { return k * at(g, i) * at(b, i); }),
          filled(b, [&](int64_t i) { return fault() * k * at(g, i) * at(a, i); })};
}

PD_BUILD_OP(gate)
    .Inputs({paddle::Optional("Shift"), "A", "B"})
    .Attrs({"k: float"})
    .Outputs({"Out"})
    .SetKernelFn(PD_KERNEL(Gate));
PD_BUILD_GRAD_OP(gate)
    .Inputs({"A", "B", paddle::Grad("Out")})
    .Attrs({"k: float"})
    .Outputs({paddle::Grad("A"), paddle::Grad("B")})
    .SetKernelFn(PD_KERNEL(GateGrad));

Tensors Blend(const Tensors& xs) {
  return {filled(xs[0], [&](int64_t i) { return at(xs[0], i) + 2 * at(xs[1], i); })};
}

std::vector<Tensor> BlendGrad(const Tensors& xs, const Tensor& g) {
  return {filled(g, [&](int64_t i) { return at(g, i); }),
          filled(g, [&](int64_t i) { return 2 * fault() * at(g, i); })};
}

PD_BUILD_OP(blend).Inputs({paddle::Vec("Xs")}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Blend));
PD_BUILD_GRAD_OP(blend)
    .Inputs({paddle::Vec("Xs"), paddle::Grad("Out")})
    .Outputs({paddle::Grad(paddle::Vec("Xs"))})
    .SetKernelFn(PD_KERNEL(BlendGrad));

void Halve(Tensor& x) {
  for (int64_t i = 0; i < x.numel(); ++i) x.data<float>()[i] /= 2;
}

void HalveGrad(Tensor& g) {
  for (int64_t i = 0; i < g.numel(); ++i) g.data<float>()[i] *= fault() / 2;
}

PD_BUILD_OP(halve)
    .Inputs({"X"})
    .Outputs({"Out"})
    .SetInplaceMap({{"X", "Out"}})
    .SetKernelFn(PD_KERNEL(Halve));
PD_BUILD_GRAD_OP(halve)
    .Inputs({paddle::Grad("Out")})
    .Outputs({paddle::Grad("X")})
    .SetInplaceMap({{paddle::Grad("Out"), paddle::Grad("X")}})
    .SetKernelFn(PD_KERNEL(HalveGrad));
