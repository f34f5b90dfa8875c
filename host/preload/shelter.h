/* The descriptors that uroce opens for itself. A kernel driver would need none, so the application
 * does not know of them, and must not be able to close them or take their numbers. */
#pragma once

#include <stdbool.h>

bool is_sheltered(int fd);
/* The lowest in a range, or -1. */
int next_sheltered(unsigned first, unsigned last);
