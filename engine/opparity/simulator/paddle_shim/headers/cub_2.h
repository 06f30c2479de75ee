// The common names that CUDA 13's cub dropped. Most ops are written for CUDA 12, and the
// [cuda-sim] extra brings 13.
#if CUB_VERSION >= 300000 && !defined(OPPARITY_CUB_2)
#define OPPARITY_CUB_2
#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cuda/functional>
#include <cuda/std/functional>

namespace cub {
// In a namespace of their own, so that a source which defines one itself gets that.
namespace version_2 {

using Sum = ::cuda::std::plus<>;
using Difference = ::cuda::std::minus<>;
using Max = ::cuda::maximum<>;
using Min = ::cuda::minimum<>;
using Equality = ::cuda::std::equal_to<>;
using Inequality = ::cuda::std::not_equal_to<>;

template <typename Value, typename Offset = ptrdiff_t>
using ConstantInputIterator = thrust::constant_iterator<Value, Offset>;

template <typename Value, typename Offset = ptrdiff_t>
using CountingInputIterator =
    thrust::counting_iterator<Value, thrust::use_default, thrust::use_default, Offset>;

template <typename Value, typename Function, typename Input, typename Offset = ptrdiff_t>
using TransformInputIterator = thrust::transform_iterator<Function, Input, Value, Value>;

}  // namespace version_2
using namespace version_2;
}  // namespace cub
#endif
