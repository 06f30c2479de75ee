"""Code that is linked into each library, so that what its kernels throw reaches the log.

Paddle's static executor keeps only the type of a kernel's exception, and drops its message.
"""

THROWN = "opparity: the library threw: "
WRAP_FLAG = "-Wl,--wrap=__cxa_throw"

SOURCE = f"""\
#include <cxxabi.h>
#include <stdio.h>

#include <atomic>
#include <exception>
#include <typeinfo>

extern "C" [[noreturn]] void __real___cxa_throw(void*, std::type_info*, void (*)(void*));

extern "C" [[noreturn]] __attribute__((visibility("hidden"))) void __wrap___cxa_throw(
    void* thrown, std::type_info* type, void (*destroy)(void*)) {{
  // A kernel may throw and catch in a loop.
  static std::atomic<long> count{{0}};
  void* base = thrown;
  if (++count <= 100 && typeid(std::exception).__do_catch(type, &base, 1)) {{
    fprintf(stderr, "{THROWN}%.600s\\n\\n", static_cast<std::exception*>(base)->what());
  }}
  __real___cxa_throw(thrown, type, destroy);
}}
"""
