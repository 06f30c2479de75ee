// Switches between the stacks of simulated threads, without the operating system.
#pragma once

#include "kernel/abi.h"

#if defined(__x86_64__) && !defined(SIM_PORTABLE)

extern "C" void opparity_sim_switch_stacks(void** save, void* resume);

namespace sim {

class Context {
 public:
  // `start` must never return.
  void prepare(u8* stack, u64 size, void (*start)()) {
    // Six saved registers, the address to return to, and a slot that aligns the stack.
    void** frame = reinterpret_cast<void**>(stack + size) - 8;
    frame[6] = reinterpret_cast<void*>(start);
    frame[7] = nullptr;
    stack_pointer_ = frame;
  }
  void switch_to(Context& next) {
    opparity_sim_switch_stacks(&stack_pointer_, next.stack_pointer_);
  }
  // Each stack is on a page of its own, so a switch otherwise waits for a TLB miss.
  void prefetch() const {
    __builtin_prefetch(stack_pointer_);
    __builtin_prefetch(static_cast<const u8*>(stack_pointer_) + 64);
  }

 private:
  void* stack_pointer_;
};

}  // namespace sim

#else

#include <ucontext.h>

namespace sim {

// Much slower, since each switch makes a system call.
class Context {
 public:
  void prepare(u8* stack, u64 size, void (*start)()) {
    getcontext(&state_);
    state_.uc_stack = {stack, 0, size};
    state_.uc_link = nullptr;
    makecontext(&state_, start, 0);
  }
  void switch_to(Context& next) { swapcontext(&state_, &next.state_); }
  void prefetch() const {}

 private:
  ucontext_t state_;
};

}  // namespace sim

#endif
