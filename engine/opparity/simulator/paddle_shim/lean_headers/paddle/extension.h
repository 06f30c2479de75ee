// Paddle's header without two large ones that few ops need, which are a third of nvcc's time.
// A source that does need them fails to compile, and is then compiled without this folder.
#define OPPARITY_INSIDE_PADDLE
#include_next <paddle/extension.h>
#undef OPPARITY_INSIDE_PADDLE
