// Only the names that the templates of Paddle's complex numbers mention.
#ifndef OPPARITY_INSIDE_PADDLE
#include_next <thrust/complex.h>
#else
#include <thrust/detail/config.h>

THRUST_NAMESPACE_BEGIN
template <typename T>
struct complex;

struct opparity_unused;
using opparity_function = void(opparity_unused);
opparity_function abs, arg, conj, exp, log, pow, sqrt;
opparity_function sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh;
THRUST_NAMESPACE_END
#endif
