#pragma once

#include <cstddef>
#include <cstdint>

namespace uroce {

constexpr uint32_t kLine = 64;

inline void fetch_line(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");  // GCC drops a call to a function that does nothing but prefetch
}

template <size_t kCount>
void fetch_lines(const void* first) {
#pragma GCC unroll 8
  for (size_t i = 0; i < kCount; ++i) fetch_line(static_cast<const char*>(first) + i * kLine);
}

}  // namespace uroce
