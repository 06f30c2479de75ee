// Registers one variant of a family's kernels as an op.
//
// The kernels never see Paddle's headers, and a family's wrappers are compiled once for all its
// variants. So a mutant costs little more to compile than the function that it changes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

namespace paddle {
class CustomOpKernelContext;
}
using Context = paddle::CustomOpKernelContext;
using Entry = void (*)(Context*);

struct Family {
  Entry forward;
  Entry backward;
  bool (*define)(const char* name, Entry forward, Entry backward);
};

// Runs a family's wrapper, which will call `kernel`.
void enter(Entry wrapper, void* kernel, Context* context);

#define REGISTER(family, name)                                                  \
  static const bool registered = family.define(                                 \
      #name, [](Context* c) { enter(family.forward, (void*)forward, c); },      \
      [](Context* c) { enter(family.backward, (void*)backward, c); });
