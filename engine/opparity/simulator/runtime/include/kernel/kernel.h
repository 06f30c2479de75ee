// The one header that a translated kernel includes.
#pragma once

#include "abi.h"

namespace sim {
static Services services;
}

#include "approximate.h"
#include "coverage.h"
#include "floats.h"
#include "integers.h"
#include "matrix.h"
#include "memory.h"
#include "warp.h"
