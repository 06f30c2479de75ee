// Starts the checks, counts a call's cost, and writes the report of a fault.
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime.h"

namespace checks {
namespace {

constexpr int MAX_FRAMES = 64;

void write_frame(FILE* report, const char* role, uintptr_t site) {
  Dl_info found;
  if (!site || !dladdr(reinterpret_cast<void*>(site), &found)) return;
  // A return address may belong to the next line already.
  const uintptr_t offset = site - 1 - reinterpret_cast<uintptr_t>(found.dli_fbase);
  fprintf(report, "%s %lx %s\n", role, offset, found.dli_fname);
}

void on_signal(int number) { fail("crash", strsignal(number), 0); }

void start() {
  const char* count = getenv("OPPARITY_THREADS");
  if (!count) return;
  if (!thread_count) {
    start_heap();
    start_races();
    start_scheduler();
    for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGABRT}) signal(number, on_signal);
    thread_count = atoi(count);
  }
  redirect_allocations();
}

}  // namespace

void fail(const char* kind, const std::string& detail, uintptr_t site, uintptr_t other_site) {
  static std::atomic<bool> is_failing{false};
  while (is_failing.exchange(true)) pause();
  other_threads = 0;
  const char* path = getenv("OPPARITY_FAULT_FILE");
  if (FILE* report = path ? fopen(path, "w") : nullptr) {
    fprintf(report, "%s\n%s\n%d %d\n", kind, detail.c_str(), used_threads, asked_for_cores);
    write_frame(report, "other", other_site);
    write_frame(report, "here", site);
    void* frames[MAX_FRAMES];
    for (int i = 0, count = backtrace(frames, MAX_FRAMES); i < count; ++i) {
      write_frame(report, "here", reinterpret_cast<uintptr_t>(frames[i]));
    }
    fclose(report);
  }
  _exit(1);
}

void* reserve(u64 bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (pages == MAP_FAILED) fail("unchecked", "this process's address space is limited", 0);
  return pages;
}

// Each instrumented source calls this ahead of its own initialisers.
EXPORT void __tsan_init() { start(); }

EXPORT void opparity_begin_call(u64 most_steps) {
  settle_write();
  reset_races();
  reset_scheduler();
  steps = 0;
  step_limit = most_steps;
}

EXPORT u64 opparity_end_call() {
  settle_write();
  return steps;
}

EXPORT bool opparity_used_threads() { return used_threads; }

EXPORT long opparity_size_of(const void* pointer) {
  return is_on_our_heap(pointer) ? size_of(pointer) : -1;
}

}  // namespace checks
