// Access to the application's memory. Nothing pins it, so it may be unmapped while registered;
// these return false where a plain access would crash.
#pragma once

#include <cstddef>
#include <cstdint>

namespace uroce::device {

// Installs the SIGSEGV and SIGBUS handler, which passes on every fault that is not ours.
void install_fault_guard();

bool guarded_call(void (*access)(void*), void* argument) noexcept;
// `word` is aligned. The first two return the old value through `original`.
bool guarded_fetch_add(void* word, uint64_t addend, uint64_t& original) noexcept;
bool guarded_compare_swap(void* word, uint64_t compare, uint64_t swap, uint64_t& original) noexcept;
bool guarded_store(void* word, uint64_t value) noexcept;

bool guarded_long_copy(void* to, const void* from, size_t length) noexcept;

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

template <typename Word>
[[gnu::always_inline]] inline bool guarded_move(std::byte* to, const std::byte* from) {
  asm goto(
      ".if %c[size] == 8\n"
      "1: movq (%[from]), %%rax\n"
      "movq %%rax, (%[to])\n"
      ".else\n"
      "1: movzbl (%[from]), %%eax\n"
      "movb %%al, (%[to])\n"
      ".endif\n"
      "2: .pushsection uroce_faults, \"a?\"\n"
      ".balign 4\n"
      ".long 1b - ., 2b - ., %l[fault] - .\n"
      ".popsection\n"
      :
      : [to] "r"(to), [from] "r"(from), [size] "i"(sizeof(Word))
      : "rax", "memory"
      : fault);
  return true;
fault:
  return false;
}
#endif

// The last byte lands after all the others: programs poll it. `length` is not 0.
[[gnu::always_inline]] inline bool guarded_copy(void* to, const void* from,
                                                size_t length) noexcept {
#ifdef UROCE_FAULT_TABLE
  constexpr size_t kWord = sizeof(uint64_t);
  if (length <= 8 * kWord) [[likely]] {
    auto* out = static_cast<std::byte*>(to);
    const auto* in = static_cast<const std::byte*>(from);
    size_t at = 0;
    // A word that straddles two cache lines might show its last byte first.
    const size_t words_end = reinterpret_cast<uintptr_t>(to) % kWord == 0 ? length : length - 1;
    for (; at + kWord <= words_end; at += kWord) {
      if (!guarded_move<uint64_t>(out + at, in + at)) return false;
    }
    for (; at < length; ++at) {
      if (!guarded_move<uint8_t>(out + at, in + at)) return false;
    }
    return true;
  }
#endif
  return guarded_long_copy(to, from, length);
}

}  // namespace uroce::device
