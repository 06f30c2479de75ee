// Intersection over union of every pair of boxes, each given by two opposite corners.
#include "paddle/extension.h"

#include "zoo.h"

#define KERNELS(X) \
  X(iou_divide, correct, "Divides the intersection by the union") \
  X(iou_reciprocal, correct, "Adds the areas in another order, and multiplies by the reciprocal") \
  X(iou_no_clamp, faulty, \
    "Does not clamp a negative overlap, so two of them make a positive area") \
  X(iou_tiny_boxes, faulty, \
    "Replaces a union below 1e-8 with 1e-16, which gives huge overlaps") \
  X(iou_union_eps, faulty, "Adds 1e-6 to the union") \
  X(iou_empty_union, faulty, "Divides 0 by 0 for boxes without area") \
  X(iou_near_edges, faulty, \
    "Loses half the overlap where left edges are a few rounding units apart")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
struct Box {
  T left, top, right, bottom;

  explicit Box(const T* p)
      : left(std::min(p[0], p[2])),
        top(std::min(p[1], p[3])),
        right(std::max(p[0], p[2])),
        bottom(std::max(p[1], p[3])) {}

  T area() const { return (right - left) * (bottom - top); }
};

template <typename T>
bool nearly_equal(T a, T b) {
  return a != b && std::abs(a - b) <= 4 * std::numeric_limits<T>::epsilon() * std::abs(a);
}

template <typename T>
T overlap(Variant v, const Box<T>& a, const Box<T>& b) {
  const T w = std::min(a.right, b.right) - std::max(a.left, b.left);
  const T h = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  T shared = v == iou_no_clamp ? std::max(w * h, T(0)) : std::max(w, T(0)) * std::max(h, T(0));
  if (v == iou_near_edges && nearly_equal(a.left, b.left)) shared /= 2;
  if (v == iou_reciprocal) {
    const T whole = a.area() + (b.area() - shared);
    return whole >= std::numeric_limits<T>::min() ? shared * (1 / whole)
           : whole > 0                            ? shared / whole
                                                  : 0;
  }
  T whole = a.area() + b.area() - shared;
  if (v == iou_tiny_boxes && whole < T(1e-8)) whole = T(1e-16);
  if (v == iou_union_eps) whole += T(1e-6);
  return whole > 0 || v == iou_empty_union ? shared / whole : 0;
}

template <typename T>
Tensors forward(Variant v, const Tensor& these, const Tensor& those) {
  const int64_t n = rows(these), m = rows(those);
  Tensor output = empty({n, m}, these);
  const T *a = data<T>(these), *b = data<T>(those);
  T* out = data<T>(output);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < m; ++j) out[i * m + j] = overlap(v, Box(a + 4 * i), Box(b + 4 * j));
  }
  return {output};
}

Shapes shapes(const Shape& a, const Shape& b) { return {{a[0], b[0]}}; }
DataTypes dtypes(DataType a, DataType) { return {a}; }

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({"A", "B"}) \
      .Outputs({"Out"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(PD_INFER_SHAPE(shapes)) \
      .SetInferDtypeFn(PD_INFER_DTYPE(dtypes));

KERNELS(REGISTER)
