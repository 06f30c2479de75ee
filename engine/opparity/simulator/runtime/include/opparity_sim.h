// What the simulator offers to its host, besides the CUDA runtime's own functions.
//
// A device pointer is never a valid host address. It holds its allocation's number and an offset,
// so bounds are exact however far an access strays, and host code that dereferences one crashes.
// The runtime reports that crash as a fault before the process dies.
//
// A launch has ended when its call returns. Every function may be called from any thread, and no
// thread of the runtime outlives a launch, so a process may fork between launches.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Compiling kernels

enum { OPPARITY_SIM_COMPILED = 0, OPPARITY_SIM_UNSUPPORTED = 1, OPPARITY_SIM_FAILED = 2 };

// Called at a kernel's first launch, with its module's PTX and its mangled name. It is also called
// with a __device__ or __constant__ variable's name, if the host uses that before any kernel does.
// Returns one of the values above, and writes a C string into `answer`: the path of the shared
// object, the name of what is unsupported, or why compiling failed.
typedef int (*opparity_sim_compiler)(const char* ptx, const char* kernel, char* answer,
                                     size_t capacity);

// The default runs `$OPPARITY_SIM_COMPILER KERNEL` in a shell, with the PTX as its input. The
// command prints the answer, and exits with one of the values above.
void opparity_sim_set_compiler(opparity_sim_compiler compiler);

// Memory

// Makes a host buffer a device allocation, and returns the pointer that an op should see. `name` is
// copied, and completes "byte 40 of ...". The pointer is as aligned as `host` is, and 256-aligned
// if `host` is 64-aligned. Registering the same address and size again returns the same pointer,
// keeps the first name, and needs a release of its own.
void* opparity_sim_register(void* host, size_t bytes, const char* name);

// Takes a pointer that opparity_sim_register returned. A later use of it is a fault.
void opparity_sim_release(void* device);

// The host address behind a pointer into a live allocation. Any other pointer comes back unchanged.
void* opparity_sim_host_pointer(const void* device);

// Whether this is a device pointer, even a released one.
int opparity_sim_is_device_pointer(const void* pointer);

// Findings

// Each finding is appended to this file at once, as one line of JSON:
//   {"kind": "fault" | "unsupported" | "note", "check": "race", "what": "A full sentence.",
//    "kernel": "scale<float>", "file": "/src/op.cu", "line": 12, "block": [0, 0, 0],
//    "thread": [3, 0, 0]}
// The last five are null where they do not apply. For "unsupported", `what` is only the name.
// `check` is one of: bounds, alignment, pointer, uninitialized, race, barrier, deadlock, launch,
// trap, api, unsupported.
// The default is $OPPARITY_SIM_FINDINGS, or else the standard error. NULL restores the default.
void opparity_sim_set_findings_file(const char* path);

// Adds a finding of the host's own.
void opparity_sim_report(const char* kind, const char* check, const char* what);

// A finding is written once for each kernel and source line. This forgets which were written, and
// clears the launch counts and the last CUDA error.
void opparity_sim_reset(void);

// Launches

// How many launches have run since the last reset. Refused and empty launches do not count.
uint64_t opparity_sim_launch_count(void);

// Writes a JSON object from kernel names to those counts. Returns its length, as snprintf does.
size_t opparity_sim_launches(char* json, size_t capacity);

// How many of those launches used atomics or volatile accesses. Only they can depend on the order
// of threads without a race.
uint64_t opparity_sim_order_sensitive_launch_count(void);

enum { OPPARITY_SIM_FORWARD = 0, OPPARITY_SIM_REVERSE = 1 };

// The order in which blocks, warps and lanes take their turns. The default is forward, or reverse
// if $OPPARITY_SIM_ORDER is "reverse".
void opparity_sim_set_order(int order);

// How many host threads may run blocks. The default, 0, is $OPPARITY_SIM_THREADS or else one for
// each core that the process may use.
void opparity_sim_set_host_threads(int count);

// The compute capability that the device reports, such as 80, which also sets its shared memory.
// The default is the target of the PTX that was registered last.
void opparity_sim_set_architecture(int compute_capability);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
