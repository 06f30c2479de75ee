// Writes down what the checks find.
#pragma once

#include <string>

#include "kernel/abi.h"

namespace sim {

// Where a finding was made. Whatever is not known stays null.
struct Place {
  const char* kernel = nullptr;
  const Site* site = nullptr;
  const Thread* thread = nullptr;
};

// Repeats of a check at one kernel and line are dropped, and so are repeats of a text without one.
void report(const char* kind, const char* check, const std::string& what, Place place = {});
void forget_findings();

std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
std::string json_string(const std::string& text);

// `scale<float>` for the symbol of `void scale<float>(float*, int)`.
std::string function_name(const char* symbol);
// `tile` for the symbol of `transpose(float*)::tile`.
std::string variable_name(const char* symbol);

}  // namespace sim
