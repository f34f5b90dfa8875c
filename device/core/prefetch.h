#pragma once

namespace uroce::device {

inline void fetch_line(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");  // GCC drops a call to a function that does nothing but prefetch
}

}  // namespace uroce::device
