// Runs a launch's blocks, and lets their threads wait for each other.
#pragma once

#include "execution.h"
#include "findings.h"

namespace sim {

void run_blocks(Launch& launch, u32 host_threads);

// Forgets every stamp that blocks have kept, before the stamps start again from 1.
void discard_blocks();

// Fills in the services that wait or stop.
void add_scheduler_services(Services& services);

// Lets every other thread have a turn first.
void pause(RunningThread& thread, u32 site);

Place place_of(const RunningThread& thread, u32 site);

// Reports a fault that the launch survives.
void report_fault(const RunningThread& thread, const char* check, const std::string& what,
                  u32 site);

// Reports a fault that ends the launch with a CUDA error, as it would on a GPU.
[[noreturn]] void fail(RunningThread& thread, int error, const char* check, const std::string& what,
                       u32 site);
[[noreturn]] void give_up(RunningThread& thread, const char* unsupported, u32 site);

// "op.cu:12"
std::string describe_site(const Launch& launch, u32 site);
// "(3, 0, 0)"
std::string describe_index(u64 number, const u32* extents);

}  // namespace sim
