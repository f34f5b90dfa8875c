#pragma once

#include <cstdint>

namespace uroce {

// The letter that ps shows for a thread; X if there is no such thread.
char thread_state(uint32_t thread);

}  // namespace uroce
