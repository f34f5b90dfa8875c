// What the process has mapped. Asking touches no page, so the cost does not grow with the range.
#pragma once

#include <cstddef>
#include <cstdint>

namespace uroce::provider {

// Throws EFAULT unless every byte of the range can be read, and written too if `write` is set.
void check_mapped(const void* address, size_t length, bool write);

}  // namespace uroce::provider
