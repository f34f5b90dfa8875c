// Access to the application's memory. Nothing pins it, so it may be unmapped while registered;
// these return false where a plain access would crash.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace uroce::device {

// Installs the SIGSEGV and SIGBUS handler, which passes on every fault that is not ours.
void install_fault_guard();

// `word` is aligned. The first two return the old value through `original`.
bool guarded_fetch_add(void* word, uint64_t addend, uint64_t& original) noexcept;
bool guarded_compare_swap(void* word, uint64_t compare, uint64_t swap, uint64_t& original) noexcept;
bool guarded_store(void* word, uint64_t value) noexcept;

// The last byte lands after all the others: programs poll it. `length` is not 0.
bool guarded_copy_any(void* to, const void* from, size_t length) noexcept;

// Sanitizers cannot see into assembly.
#if defined(__x86_64__) && !defined(UROCE_SANITIZED)
#define UROCE_FAULT_TABLE

// Setting up a jump costs several times as much as a short copy. So, as in the kernel, a table
// lists these instructions and where to go if they fault. Each entry is relative to itself.
struct FaultEntry {
  int32_t start;
  int32_t end;
  int32_t landing;
};

#define UROCE_FAULT_ENTRY(start, end, landing)                                               \
  ".pushsection uroce_faults, \"a?\"\n.balign 4\n.long " start " - ., " end " - ., " landing \
  " - .\n.popsection\n"

template <size_t kSize>
[[gnu::always_inline]] inline bool guarded_move(void* to, const void* from, size_t at) {
  using Bytes = std::array<std::byte, kSize>;
  asm goto(
      "1:\n"
      ".if %c[size] == 16\n movups %[from], %%xmm15\n movups %%xmm15, %[to]\n"
      ".elseif %c[size] == 8\n movq %[from], %%xmm15\n movq %%xmm15, %[to]\n"
      ".elseif %c[size] == 4\n movd %[from], %%xmm15\n movd %%xmm15, %[to]\n"
      ".else\n movzbl %[from], %%r11d\n movb %%r11b, %[to]\n"
      ".endif\n"
      "2:\n" UROCE_FAULT_ENTRY("1b", "2b", "%l[fault]")
      :
      : [to] "m"(*reinterpret_cast<Bytes*>(static_cast<std::byte*>(to) + at)),
        [from] "m"(*reinterpret_cast<const Bytes*>(static_cast<const std::byte*>(from) + at)),
        [size] "i"(kSize)
      : "xmm15", "r11", "memory"
      : fault);
  return true;
fault:
  return false;
}

// `length` is at least `kSize`. The last move may overlap the one before it.
template <size_t kSize>
[[gnu::always_inline]] inline bool guarded_moves(void* to, const void* from, size_t length) {
  for (size_t at = 0; at < length - kSize; at += kSize) {
    if (!guarded_move<kSize>(to, from, at)) return false;
  }
  return guarded_move<kSize>(to, from, length - kSize);
}
#endif

// The same, with a few whole words copied in line.
[[gnu::always_inline]] inline bool guarded_copy(void* to, const void* from,
                                                size_t length) noexcept {
#ifdef UROCE_FAULT_TABLE
  if (length <= 64 && (reinterpret_cast<uintptr_t>(to) | length) % sizeof(uint64_t) == 0) {
    return guarded_moves<sizeof(uint64_t)>(to, from, length);
  }
#endif
  return guarded_copy_any(to, from, length);
}

// For a destination that nobody is watching, so the order of the bytes does not matter.
[[gnu::always_inline]] inline bool guarded_copy_unwatched(void* to, const void* from,
                                                          size_t length) noexcept {
#ifdef UROCE_FAULT_TABLE
  if (length >= 8 && length <= 16) return guarded_moves<8>(to, from, length);
  if (length > 16 && length <= 128) return guarded_moves<16>(to, from, length);
#endif
  return guarded_copy_any(to, from, length);
}

}  // namespace uroce::device
