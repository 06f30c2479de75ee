// The kernels and variables that nvcc's host code registers, and loading their translations.
#pragma once

#include <string>
#include <vector>

#include "kernel/abi.h"

namespace sim {

struct Module;

// A kernel or a variable.
struct Symbol {
  Module* module;
  std::string mangled;
  std::string name;
  const Kernel* kernel = nullptr;
  std::vector<std::string> shared_names;
  std::string refusal;            // Why it cannot be loaded, once that is known.
  s64 dynamic_shared_limit = -1;  // Set by cudaFuncSetAttribute.
};

// By the address of the host's stand-in for it. Null if nothing was registered there.
Symbol* find_symbol(const void* host_address);

// Has the symbol translated and compiled, the first time. Reports a failure, and returns null.
const Kernel* load(Symbol& symbol);

// Where a __device__ or __constant__ variable is. Reports a failure, and returns 0.
u64 variable_address(Symbol& symbol);

// The compute capability that a symbol was compiled for, and the one that the device reports.
int architecture(const Symbol& symbol);
int architecture();

}  // namespace sim
