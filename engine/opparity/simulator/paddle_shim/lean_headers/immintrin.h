// Paddle's float16 uses an intrinsic only if the flags allow F16C.
#if !defined(OPPARITY_INSIDE_PADDLE) || defined(__F16C__)
#include_next <immintrin.h>
#endif
