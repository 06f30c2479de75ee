// Starts and joins the op's own threads, and tells it how many cores it has.
#include <unistd.h>

#include <cstring>
#include <memory>
#include <thread>

#include "runtime.h"

namespace checks {

EXPORT int WRAP(pthread_create)(pthread_t* handle, const pthread_attr_t* attributes,
                                void* (*routine)(void*), void* argument) {
  if (!current_or_foreign()) return pthread_create(handle, attributes, routine, argument);
  spawn([=] { return routine(argument); }, attributes, handle);
  ++other_threads;
  return 0;
}

EXPORT int WRAP(pthread_join)(pthread_t handle, void** result) {
  if (Thread* thread = current_or_foreign() ? find_thread(handle) : nullptr) {
    wait_until([&] { return thread->is_finished; });
    acquire(thread->clock);
    retire(*thread);
    --other_threads;
  }
  return pthread_join(handle, result);
}

EXPORT int WRAP(pthread_detach)(pthread_t handle) {
  if (Thread* thread = current_or_foreign() ? find_thread(handle) : nullptr) {
    thread->is_detached = true;
    if (thread->is_finished) retire(*thread);
  }
  return pthread_detach(handle);
}

// A std::thread holds only its handle.

EXPORT void WRAP(
    _ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE)(
    pthread_t* thread, std::unique_ptr<std::thread::_State> state, void (*)()) {
  const auto run = [](void* argument) -> void* {
    std::unique_ptr<std::thread::_State>(static_cast<std::thread::_State*>(argument))->_M_run();
    return nullptr;
  };
  WRAP(pthread_create)(thread, nullptr, run, state.release());
}

EXPORT void WRAP(_ZNSt6thread4joinEv)(pthread_t* thread) {
  if (!*thread) std::__throw_system_error(EINVAL);
  WRAP(pthread_join)(*thread, nullptr);
  *thread = {};
}

EXPORT void WRAP(_ZNSt6thread6detachEv)(pthread_t* thread) {
  if (!*thread) std::__throw_system_error(EINVAL);
  WRAP(pthread_detach)(*thread);
  *thread = {};
}

EXPORT unsigned WRAP(_ZNSt6thread20hardware_concurrencyEv)() { return cores(); }
EXPORT int WRAP(get_nprocs)() { return cores(); }

EXPORT long WRAP(sysconf)(int name) {
  return name == _SC_NPROCESSORS_ONLN || name == _SC_NPROCESSORS_CONF ? cores() : sysconf(name);
}

EXPORT const char* WRAP(getenv)(const char* name) {
  if (strcmp(name, "OMP_NUM_THREADS")) return getenv(name);
  static const std::string count = std::to_string(cores());
  return count.c_str();
}

// Those cores need not exist.
EXPORT int WRAP(pthread_setaffinity_np)(pthread_t, size_t, const cpu_set_t*) { return 0; }
EXPORT int WRAP(sched_setaffinity)(pid_t, size_t, const cpu_set_t*) { return 0; }

}  // namespace checks
