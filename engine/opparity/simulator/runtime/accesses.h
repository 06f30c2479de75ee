// Carries out a kernel's accesses to memory, and checks each.
#pragma once

#include "execution.h"

namespace sim {

// Fills in the services that read or write memory.
void add_memory_services(const Kernel& kernel);

// Reads through a generic address on a thread's behalf.
const u8* read_checked(Thread* thread, u64 address, Access access);

// Completes a thread's asynchronous copies.
void finish_copies(RunningThread& thread);

}  // namespace sim
