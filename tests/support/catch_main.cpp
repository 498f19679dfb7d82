// Catch2's own implementation, which clang-tidy need not read.
#ifndef __clang_analyzer__
#define CATCH_CONFIG_MAIN
#include "tests/support/catch.h"
#endif
