// The check of a CUDA status that Paddle's enforce.h defines only in a GPU build.
#ifndef PADDLE_ENFORCE_GPU_SUCCESS
#include "paddle/common/exception.h"
#define PADDLE_ENFORCE_GPU_SUCCESS(call)                                                     \
  do {                                                                                       \
    const auto opparity_status = (call);                                                     \
    PD_CHECK(static_cast<int>(opparity_status) == 0, "CUDA error(",                          \
             static_cast<int>(opparity_status), ") in ", #call);                             \
  } while (0)
#endif
