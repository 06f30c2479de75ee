// Rows of a table, picked by index.
#include "paddle/extension.h"

#include "zoo.h"

#define KERNELS(X) \
  X(gather_reversed, correct, "Backward adds the rows from last to first") \
  X(gather_atomic, correct, "Backward's threads add to the rows atomically") \
  X(gather_shared_rows, faulty, "Backward's threads add to the rows with no lock") \
  X(gather_overwrites, faulty, \
    "Backward overwrites a repeated index's gradient, and does not add to it") \
  X(gather_unwritten_rows, faulty, "Backward never writes the rows that were not picked") \
  X(gather_short_offset, faulty, "Keeps a row's offset in 16 bits") \
  X(gather_table_shape, faulty, "InferShape gives the table's shape") \
  X(gather_index_dtype, faulty, "InferDtype gives the index's dtype")

namespace {

using namespace zoo;
enum Variant { KERNELS(ZOO_ENUMERATOR) };

template <typename T>
Tensors forward(Variant v, const Tensor& table, const Tensor& indices) {
  const int64_t k = indices.numel(), d = width(table), *index = data<int64_t>(indices);
  Tensor output = empty({k, d}, table);
  const T* from = data<T>(table);
  T* to = data<T>(output);
  for (int64_t i = 0; i < k; ++i) {
    const int64_t offset = v == gather_short_offset ? uint16_t(index[i] * d) : index[i] * d;
    std::copy_n(from + offset, d, to + i * d);
  }
  return {output};
}

template <typename T>
Tensors backward(Variant v, const Tensor& table, const Tensor& indices, const Tensor& incoming) {
  const int64_t k = indices.numel(), d = width(table), *index = data<int64_t>(indices);
  Tensor gradient = (v == gather_unwritten_rows ? empty : zeros)(table.shape(), table);
  const T* g = data<T>(incoming);
  T* dt = data<T>(gradient);
  if (v == gather_unwritten_rows) {
    for (int64_t i = 0; i < k; ++i) std::fill_n(dt + index[i] * d, d, T(0));
  }
#pragma omp parallel for if (v == gather_atomic || v == gather_shared_rows)
  for (int64_t step = 0; step < k; ++step) {
    const int64_t i = v == gather_reversed ? k - 1 - step : step;
    T* row = dt + index[i] * d;
    for (int64_t j = 0; j < d; ++j) {
      if (v == gather_atomic) {
#pragma omp atomic
        row[j] += g[i * d + j];
      } else {
        row[j] = (v == gather_overwrites ? 0 : row[j]) + g[i * d + j];
      }
    }
  }
  return {gradient};
}

Shapes shapes(Variant v, const Shape& table, const Shape& index) {
  return {v == gather_table_shape ? table : Shape{index[0], table[1]}};
}

DataTypes dtypes(Variant v, DataType table, DataType index) {
  return {v == gather_index_dtype ? index : table};
}

}  // namespace

#define REGISTER(name, label, description) \
  PD_BUILD_OP(name) \
      .Inputs({"Table", "Index"}) \
      .Outputs({"Out"}) \
      .SetKernelFn(ZOO_KERNEL(name, forward)) \
      .SetInferShapeFn(ZOO_SHAPE(name, shapes)) \
      .SetInferDtypeFn(ZOO_DTYPE(name, dtypes)); \
  PD_BUILD_GRAD_OP(name) \
      .Inputs({"Table", "Index", paddle::Grad("Out")}) \
      .Outputs({paddle::Grad("Table")}) \
      .SetKernelFn(ZOO_KERNEL(name, backward));

KERNELS(REGISTER)
