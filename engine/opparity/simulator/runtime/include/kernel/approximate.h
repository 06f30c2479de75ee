// The approximate instructions, which err by as much as the PTX manual allows.
//
// An exact result would pass a kernel that a GPU fails. So each result is moved by a part of the
// documented bound, which a hash of the input chooses. The same input always gives the same result,
// though not the one that a GPU gives. Over many inputs, the errors lean to neither side.
#pragma once

#include "floats.h"

namespace sim {

// Evenly spread over [-1, 1).
SIM_INLINE f64 scatter(u64 seed) {
  seed = (seed ^ seed >> 31) * 0x9E3779B97F4A7C15ul;
  seed = (seed ^ seed >> 29) * 0xBF58476D1CE4E5B9ul;
  return s32(seed >> 32) * 0x1p-31;
}

// The distance between neighbouring float32 numbers at `x`.
SIM_INLINE f64 ulp(f64 x) {
  f64 power = as_f64(bits_of(x) & 0x7FFul << 52);
  return (power < 0x1p-126 ? 0x1p-126 : power) * 0x1p-23;
}

template <class To>
SIM_INLINE f32 nearest(f64 x) {
  if constexpr (To::SIGN == F32::SIGN) {
    return f32(x);
  } else {
    return decode<To>(encode<To, NEAREST>(x));
  }
}

template <class To = F32>
SIM_INLINE f32 within(f64 bound, f64 exact, u64 seed) {
  f32 best = nearest<To>(exact);
  if (best == 0 || !__builtin_isfinite(best)) return best;
  f32 moved = nearest<To>(exact + scatter(seed) * bound);
  return __builtin_fabs(moved - exact) <= bound ? moved : best;
}

// Leaves results such as 2^3 and 1/4 exact. CUDA's math library relies on that.
template <class To = F32>
SIM_INLINE f32 unless_exact(f64 bound, f64 exact, f32 input) {
  return nearest<To>(exact) == exact ? f32(exact) : within<To>(bound, exact, bits_of(input));
}

// For a result between -1 and 1. Clamping it afterwards would leave only the errors toward zero.
SIM_INLINE f64 inside_unit(f64 bound, f64 exact) {
  return minimum(bound, 1 - __builtin_fabs(exact));
}

inline f32 approximate_ex2(f32 x) {
  f64 exact = __builtin_exp2(x);
  return unless_exact(2 * ulp(exact), exact, x);
}

inline f32 approximate_lg2(f32 x) {
  f64 exact = __builtin_log2(x);
  f64 bound = 0x1p-22 * (x > 0.5f && x < 2 ? 1 : __builtin_fabs(exact));
  return exact == __builtin_rint(exact) ? f32(exact) : within(bound, exact, bits_of(x));
}

// The manual gives 2^-20.5 up to 2 pi and 2^-14.7 up to 100 pi, and no bound beyond. The second is
// what rounding the argument costs, so it is continued in proportion.
SIM_INLINE f32 approximate_wave(f64 exact, f32 x) {
  if (x == 0) return f32(exact);
  f64 size = __builtin_fabs(x);
  return within(inside_unit(size <= 6.2832 ? 6.74e-7 : size * 0x1p-23, exact), exact, bits_of(x));
}

inline f32 approximate_sin(f32 x) { return approximate_wave(__builtin_sin(x), x); }
inline f32 approximate_cos(f32 x) { return approximate_wave(__builtin_cos(x), x); }

inline f32 approximate_tanh(f32 x) {
  f64 exact = __builtin_tanh(x);
  if (__builtin_fabsf(x) < 0x1p-126f) return f32(exact);
  return within(inside_unit(0x1p-11 * __builtin_fabs(exact), exact), exact, bits_of(x));
}

inline f32 approximate_rcp(f32 x) {
  f64 exact = 1 / f64(x);
  return unless_exact(ulp(exact), exact, x);
}

inline f32 approximate_sqrt(f32 x) {
  f64 exact = __builtin_sqrt(x);
  return unless_exact(0x1p-23 * exact, exact, x);
}

inline f32 approximate_rsqrt(f32 x) {
  f64 exact = 1 / __builtin_sqrt(x);
  return unless_exact(1.277e-7 * exact, exact, x);  // 2^-22.9
}

// The manual has a GPU multiply by the approximate reciprocal. So even 7 / 7 need not be exact, and
// quotients with one divisor share most of their error.
inline f32 approximate_full_div(f32 a, f32 b) {
  f64 exact = f64(a) / b;
  f32 significand = as_f32(bits_of(1.0f) | bits_of(b) << 9 >> 9);
  f32 product = exact * (f64(significand) * approximate_rcp(significand));
  return __builtin_fabs(product - exact) <= 2 * ulp(exact) ? product : f32(exact);
}

// The reciprocal of so large a divisor is flushed to zero.
inline f32 approximate_div(f32 a, f32 b) {
  return __builtin_fabsf(b) > 0x1p126f ? a * __builtin_copysignf(0, b) : approximate_full_div(a, b);
}

template <class Half>
inline f32 approximate_half_ex2(f32 x) {
  f64 exact = __builtin_exp2(x);
  f64 relative = Half::FRACTION_BITS == F16::FRACTION_BITS ? 1.046e-3 : 0x1p-7;  // 2^-9.9
  return unless_exact<Half>(relative * exact, exact, x);
}

template <class Half>
inline f32 approximate_half_tanh(f32 x) {
  f64 exact = __builtin_tanh(x);
  f64 bound = Half::FRACTION_BITS == F16::FRACTION_BITS ? 4.926e-4 : 0x1p-8;  // 2^-10.987
  // The bound is absolute, and is reached near 1. Near 0 it would change the result's sign.
  return unless_exact<Half>(inside_unit(bound * __builtin_fabs(exact), exact), exact, x);
}

// The two float64 approximations read and write only the upper half of a number.
SIM_INLINE f64 upper_half(f64 x, u32 round_up) {
  if (x != x) return as_f64(0x7FFFFFFFul << 32);
  if (__builtin_fabs(x) < 0x1p-1022) return __builtin_copysign(0, x);
  return as_f64((bits_of(x) + round_up) >> 32 << 32);
}

inline f64 coarse_rcp(f64 x) { return upper_half(1 / upper_half(x, 0), 1u << 31); }
inline f64 coarse_rsqrt(f64 x) {
  return upper_half(1 / __builtin_sqrt(upper_half(x, 0)), 1u << 31);
}

}  // namespace sim
