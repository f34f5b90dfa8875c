// A copy that another process can cancel, even while this thread is stopped in the middle of it.
#pragma once

#include <cstddef>

#include "common/endian.h"

namespace uroce::device {

// Whether this processor, kernel and C library give us restartable sequences (rseq).
bool can_restart();

// Copies, last byte last, if `permit` is not 0. False if it is 0, if memory is unmapped, or if the
// thread was interrupted: then some bytes may have landed, but not the last.
bool restartable_copy(void* to, const void* from, size_t length, const Le64* permit);

}  // namespace uroce::device
