// printf and assert inside kernels.
#pragma once

#include "kernel/abi.h"

namespace sim {

void add_printing_services(Services& services);

}  // namespace sim
