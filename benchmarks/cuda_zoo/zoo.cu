// All the zoo's ops in one source, since nvcc spends most of its time in Paddle's headers.
#include "zoo.h"

#include "elementwise.h"
#include "reductions.h"
#include "staging.h"
