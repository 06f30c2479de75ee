// The rest of cudart. Each function reports its own name as unsupported, and returns an error.
//
// They are weak, so a function that another file implements takes the place of its line here.
namespace sim {
int unsupported_function(const char* name);
}

#define UNSUPPORTED(name)                                              \
  extern "C" __attribute__((weak, visibility("default"))) int name() { \
    return sim::unsupported_function(#name);                           \
  }

#include "cudart_functions.inc"
