// Each CPU family's op: it allocates the results, and calls the selected variant of the kernel.
#include "../wrappers.h"

using In = const Tensor&;

namespace attention_op {
Shapes shapes(const Shape& q, const Shape&, const Shape&, bool) { return {q}; }
Tensors forward(In q, In k, In v, bool causal) {
  Tensor out = like(q);
  run(q, k, v, Written{out}, size(q, 0), size(q, 1), size(k, 1), width(q), causal);
  return {out};
}
Tensors backward(In q, In k, In v, In, In dout, bool causal) {
  Tensor dq = like(q), dk = like(k), dv = like(v);
  run(q, k, v, dout, Written{dq}, Written{dk}, Written{dv}, size(q, 0), size(q, 1), size(k, 1),
      width(q), causal);
  return {dq, dk, dv};
}
}  // namespace attention_op
FAMILY(attention, {"Q", "K", "V"}, {"Q", "K", "V"}, {"causal: bool"})

namespace bilinear_op {
Shapes shapes(const Shape& x, int height, int width, bool) { return {{x[0], height, width}}; }
Tensors forward(In x, int out_h, int out_w, bool align) {
  Tensor y = empty(shapes(x.shape(), out_h, out_w, align)[0], x);
  run(x, Written{y}, size(x, 0), size(x, 1), size(x, 2), out_h, out_w, align);
  return {y};
}
Tensors backward(In x, In, In dy, int out_h, int out_w, bool align) {
  Tensor dx = like(x);
  run(dy, Written{dx}, size(x, 0), size(x, 1), size(x, 2), out_h, out_w, align);
  return {dx};
}
}  // namespace bilinear_op
FAMILY(bilinear, {"X"}, {"X"}, {"height: int", "width: int", "align_corners: bool"})

namespace causal_conv_op {
Shapes shapes(const Shape& x, const Shape&, const Shape&, int) { return {x}; }
Tensors forward(In x, In w, In bias, int dilation) {
  Tensor y = like(x);
  run(x, w, bias, Written{y}, size(x, 0), size(x, 1), width(x), width(w), dilation);
  return {y};
}
Tensors backward(In x, In w, In bias, In, In dy, int dilation) {
  Tensor dx = like(x), dw = like(w), dbias = like(bias);
  run(x, w, dy, Written{dx}, Written{dw}, Written{dbias}, size(x, 0), size(x, 1), width(x),
      width(w), dilation);
  return {dx, dw, dbias};
}
}  // namespace causal_conv_op
FAMILY(causal_conv, {"X", "W", "Bias"}, {"X", "W", "Bias"}, {"dilation: int"})

namespace cosine_op {
Shapes shapes(const Shape& a, const Shape&, float) { return {Shape(a.begin(), a.end() - 1)}; }
Tensors forward(In a, In b, float eps) {
  Tensor y = empty(shapes(a.shape(), b.shape(), eps)[0], a);
  run(a, b, Written{y}, rows(a), width(a), eps);
  return {y};
}
Tensors backward(In a, In b, In, In dy, float eps) {
  Tensor da = like(a), db = like(b);
  run(a, b, dy, Written{da}, Written{db}, rows(a), width(a), eps);
  return {da, db};
}
}  // namespace cosine_op
FAMILY(cosine, {"A", "B"}, {"A", "B"}, {"eps: float"})

namespace decay_scan_op {
Shapes shapes(const Shape& x, const Shape&) { return {x}; }
Tensors forward(In x, In decay) {
  Tensor h = like(x);
  run(x, decay, Written{h}, size(x, 0), size(x, 1), width(x));
  return {h};
}
Tensors backward(In x, In decay, In h, In dh) {
  Tensor dx = like(x), ddecay = like(decay);
  run(decay, h, dh, Written{dx}, Written{ddecay}, size(x, 0), size(x, 1), width(x));
  return {dx, ddecay};
}
}  // namespace decay_scan_op
FAMILY(decay_scan, {"X", "Decay"}, {"X", "Decay"}, {})

namespace embedding_bag_op {
Shapes shapes(const Shape& table, const Shape& ids, int) { return {{ids[0], table[1]}}; }
Tensors forward(In table, In ids, int padding) {
  Tensor y = empty(shapes(table.shape(), ids.shape(), padding)[0], table);
  run(table, Indices{ids}, Written{y}, size(ids, 0), width(ids), width(table), padding);
  return {y};
}
Tensors backward(In table, In ids, In, In dy, int padding) {
  Tensor dtable = like(table);
  run(Indices{ids}, dy, Written{dtable}, size(table, 0), size(ids, 0), width(ids), width(table),
      padding);
  return {dtable};
}
}  // namespace embedding_bag_op
FAMILY(embedding_bag, {"Table", "Ids"}, {"Table"}, {"padding: int"})

namespace huber_op {
Shapes shapes(const Shape&, const Shape&, float) { return {{1}}; }
Tensors forward(In x, In target, float delta) {
  Tensor loss = empty({1}, x);
  run(x, target, Written{loss}, x.numel(), delta);
  return {loss};
}
Tensors backward(In x, In target, In, In dloss, float delta) {
  Tensor dx = like(x), dtarget = like(target);
  run(x, target, dloss, Written{dx}, Written{dtarget}, x.numel(), delta);
  return {dx, dtarget};
}
}  // namespace huber_op
FAMILY(huber, {"X", "Target"}, {"X", "Target"}, {"delta: float"})

namespace max_pool_op {
Shapes shapes(const Shape& x, int window, int stride) {
  const auto pooled = [&](int64_t size) { return size < 0 ? -1 : (size - window) / stride + 1; };
  return {{x[0], pooled(x[1]), pooled(x[2])}};
}
Tensors forward(In x, int window, int stride) {
  Tensor y = empty(shapes(x.shape(), window, stride)[0], x);
  run(x, Written{y}, size(x, 0), size(x, 1), size(x, 2), window, stride);
  return {y};
}
Tensors backward(In x, In, In dy, int window, int stride) {
  Tensor dx = like(x);
  run(x, dy, Written{dx}, size(x, 0), size(x, 1), size(x, 2), window, stride);
  return {dx};
}
}  // namespace max_pool_op
FAMILY(max_pool, {"X"}, {"X"}, {"window: int", "stride: int"})

namespace reflect_pad_op {
Shapes shapes(const Shape& x, int left, int right) {
  Shape padded = x;
  if (padded.back() >= 0) padded.back() += left + right;
  return {padded};
}
Tensors forward(In x, int left, int right) {
  Tensor y = empty(shapes(x.shape(), left, right)[0], x);
  run(x, Written{y}, rows(x), width(x), left, right);
  return {y};
}
Tensors backward(In x, In, In dy, int left, int right) {
  Tensor dx = like(x);
  run(dy, Written{dx}, rows(x), width(x), left, right);
  return {dx};
}
}  // namespace reflect_pad_op
FAMILY(reflect_pad, {"X"}, {"X"}, {"left: int", "right: int"})

namespace sq_distance_op {
Shapes shapes(const Shape& a, const Shape& b) { return {{a[0], b[0]}}; }
Tensors forward(In a, In b) {
  Tensor y = empty(shapes(a.shape(), b.shape())[0], a);
  run(a, b, Written{y}, size(a, 0), size(b, 0), width(a));
  return {y};
}
Tensors backward(In a, In b, In, In dy) {
  Tensor da = like(a), db = like(b);
  run(a, b, dy, Written{da}, Written{db}, size(a, 0), size(b, 0), width(a));
  return {da, db};
}
}  // namespace sq_distance_op
FAMILY(sq_distance, {"A", "B"}, {"A", "B"}, {})
