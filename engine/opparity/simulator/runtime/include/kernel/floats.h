// Floating-point formats, rounding modes and conversions.
//
// A format narrower than float32 is computed in a wider one and then rounded. Where rounding twice
// could differ from rounding once, the first step rounds to odd, which keeps what the second needs.
#pragma once

#include "abi.h"

namespace sim {

SIM_INLINE f32 as_f32(u32 bits) {
  f32 x;
  __builtin_memcpy(&x, &bits, 4);
  return x;
}
SIM_INLINE f64 as_f64(u64 bits) {
  f64 x;
  __builtin_memcpy(&x, &bits, 8);
  return x;
}
SIM_INLINE u32 bits_of(f32 x) {
  u32 bits;
  __builtin_memcpy(&bits, &x, 4);
  return bits;
}
SIM_INLINE u64 bits_of(f64 x) {
  u64 bits;
  __builtin_memcpy(&bits, &x, 8);
  return bits;
}

template <int ExponentBits, int FractionBits, bool HasInfinity = true>
struct Format {
  static constexpr int FRACTION_BITS = FractionBits;
  static constexpr int MIN_EXPONENT = 2 - (1 << (ExponentBits - 1));
  static constexpr u32 SIGN = 1u << (ExponentBits + FractionBits);
  static constexpr u32 NOT_A_NUMBER = SIGN - 1;
  static constexpr u32 BEYOND_LARGEST = HasInfinity ? SIGN - (1u << FractionBits) : NOT_A_NUMBER;
};
using F32 = Format<8, 23>;
using TF32 = Format<8, 10>;
using F16 = Format<5, 10>;
using BF16 = Format<8, 7>;
using E5M2 = Format<5, 2>;
using E4M3 = Format<4, 3, false>;

// The bits of `x` in a narrower format. `saturate` gives the largest number in place of infinity.
template <class To, Rounding mode, bool saturate = false>
inline u32 encode(f64 x) {
  if (x != x) return To::NOT_A_NUMBER;
  u64 bits = bits_of(x);
  bool negative = bits >> 63;
  u32 sign = negative ? To::SIGN : 0;
  int biased = bits >> 52 & 0x7FF;
  if (biased == 0x7FF) return sign | (To::BEYOND_LARGEST - saturate);

  u64 significand = (bits & ((1ul << 52) - 1)) | u64(biased != 0) << 52;
  int above_minimum = biased - 1023 - To::MIN_EXPONENT;
  int shift = 52 - To::FRACTION_BITS + (above_minimum < 0 ? -above_minimum : 0);
  if (shift > 62) shift = 62;
  u64 kept = significand >> shift, rest = significand - (kept << shift), half = 1ul << (shift - 1);
  bool nearest = mode == NEAREST || mode == NEAREST_AWAY;
  bool outward = mode == (negative ? DOWN : UP);
  if (nearest) {
    kept += rest > half || (rest == half && (mode == NEAREST_AWAY || kept & 1));
  } else {
    kept += outward && rest;
  }
  // The leading bit of `kept` carries into the exponent.
  u64 magnitude = (u64(above_minimum < 0 ? 0 : above_minimum) << To::FRACTION_BITS) + kept;
  if (magnitude >= To::BEYOND_LARGEST) {
    magnitude = To::BEYOND_LARGEST - (saturate || !(nearest || outward));
  }
  return sign | magnitude;
}

// The same for a float32, with short cuts for the two common cases.
template <class To, Rounding mode, bool saturate = false>
SIM_INLINE u32 encode(f32 x) {
  if constexpr (mode == NEAREST && !saturate && To::FRACTION_BITS == BF16::FRACTION_BITS) {
    u32 bits = bits_of(x);
    return x != x ? To::NOT_A_NUMBER : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
#if defined(__F16C__) && !defined(SIM_PORTABLE)
  if constexpr (mode == NEAREST && !saturate && To::SIGN == F16::SIGN) {
    typedef f32 Floats __attribute__((vector_size(16)));
    return x != x ? To::NOT_A_NUMBER : u16(__builtin_ia32_vcvtps2ph(Floats{x}, 0)[0]);
  }
#endif
  return encode<To, mode, saturate>(f64(x));
}

template <class From>
SIM_INLINE f32 decode(u32 bits) {
  bits &= From::SIGN | From::NOT_A_NUMBER;
  if constexpr (From::MIN_EXPONENT == F32::MIN_EXPONENT) {
    return as_f32(bits << (23 - From::FRACTION_BITS));
  } else {
#if defined(__F16C__) && !defined(SIM_PORTABLE)
    if constexpr (From::SIGN == F16::SIGN) {
      typedef s16 Halves __attribute__((vector_size(16)));
      return __builtin_ia32_vcvtph2ps(Halves{s16(bits)})[0];
    }
#endif
    u32 magnitude = bits & From::NOT_A_NUMBER, sign = bits & From::SIGN ? F32::SIGN : 0;
    if (magnitude > From::BEYOND_LARGEST || magnitude == From::NOT_A_NUMBER) {
      return as_f32(F32::NOT_A_NUMBER);
    }
    if (magnitude == From::BEYOND_LARGEST) return as_f32(sign | F32::BEYOND_LARGEST);
    f32 scale = as_f32((127 + From::MIN_EXPONENT - F32::MIN_EXPONENT) << 23);
    return as_f32(sign | magnitude << (23 - From::FRACTION_BITS)) * scale;
  }
}

template <class In>
SIM_INLINE u32 flush_bits(u32 bits) {
  return (bits & In::NOT_A_NUMBER) >> In::FRACTION_BITS ? bits : bits & In::SIGN;
}

// Zero in place of a subnormal number.
SIM_INLINE f32 flush(f32 x) { return as_f32(flush_bits<F32>(bits_of(x))); }

template <class T>
SIM_INLINE T saturate(T x) {
  return x > 0 ? (x < 1 ? x : 1) : 0;
}

template <class T>
SIM_INLINE T relu(T x) {
  return x <= 0 ? 0 : x;
}

// A NaN loses against a number, and -0 is less than +0.
template <class T>
SIM_INLINE T minimum(T a, T b) {
  return a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b;
}

template <class T>
SIM_INLINE T maximum(T a, T b) {
  return a > b || b != b || (a == b && !__builtin_signbit(a)) ? a : b;
}

// a + b, rounded to odd. `mode` only decides the sign of a zero.
template <Rounding mode>
SIM_INLINE f64 add_to_odd(f64 a, f64 b) {
  f64 sum = a + b;
  if (sum == 0) return mode == DOWN ? -(-a - b) : sum;
  f64 part_of_b = sum - a, error = (a - (sum - part_of_b)) + (b - part_of_b);
  u64 bits = bits_of(sum);
  if (bits & 1 || !(error < 0 || error > 0)) return sum;
  return as_f64((error > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

// An integer as a float64, rounded to odd.
template <class Integer>
SIM_INLINE f64 integer_to_odd(Integer x) {
  u64 magnitude = x < 0 ? 0 - u64(x) : u64(x);
  if (magnitude >> 53 && magnitude & 0x7FF) magnitude = (magnitude & ~0x7FFul) | 0x800;
  return x < 0 ? -f64(magnitude) : f64(magnitude);
}

// Keeps the compiler from moving arithmetic across a change of the rounding mode.
template <class T>
SIM_INLINE T pinned(T x) {
  asm volatile("" : "+m"(x) : : "memory");
  return x;
}

// Computes in float64 with a directed rounding.
template <Rounding mode, class Operation, class... Operands>
static inline f64 directed(Operation operation, Operands... operands) {
  services.set_rounding(mode);
  f64 result = pinned(operation(pinned(operands)...));
  services.set_rounding(NEAREST);
  return result;
}

template <class Integer>
struct Limits {
  static constexpr bool SIGNED = Integer(-1) < 0;
  static constexpr Integer HIGHEST = ~0ul >> (64 - 8 * sizeof(Integer) + SIGNED);
  static constexpr Integer LOWEST = SIGNED ? -HIGHEST - 1 : 0;
};

// Takes a whole number, and clamps it to the integer's range.
template <class Integer, class Float>
SIM_INLINE Integer to_integer(Float x) {
  if (x != x) {
    bool wide = sizeof(Float) == 8 || sizeof(Integer) == 8;
    return wide ? Integer(1ul << (8 * sizeof(Integer) - 1)) : 0;
  }
  if (x <= Float(Limits<Integer>::LOWEST)) return Limits<Integer>::LOWEST;
  return x >= Float(Limits<Integer>::HIGHEST) ? Limits<Integer>::HIGHEST : Integer(x);
}

}  // namespace sim
