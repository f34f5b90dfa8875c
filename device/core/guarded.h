// Access to the application's memory. Nothing pins it, so it may be unmapped while registered;
// these return false where a plain access would crash.
#pragma once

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
      "2:\n" UROCE_FAULT_ENTRY("1b", "2b", "%l[fault]")
      :
      : [to] "r"(to), [from] "r"(from), [size] "i"(sizeof(Word))
      : "rax", "memory"
      : fault);
  return true;
fault:
  return false;
}

constexpr size_t kShortCopy = 64;

// From `at` up to `end`, which are whole words apart, and not equal.
template <typename Word>
[[gnu::always_inline]] inline bool guarded_moves(void* to, const void* from, size_t at,
                                                 size_t end) {
  do {
    if (!guarded_move<Word>(static_cast<std::byte*>(to) + at,
                            static_cast<const std::byte*>(from) + at))
      return false;
    at += sizeof(Word);
  } while (at != end);
  return true;
}
#endif

// The same, with a few whole words copied in line.
[[gnu::always_inline]] inline bool guarded_copy(void* to, const void* from,
                                                size_t length) noexcept {
#ifdef UROCE_FAULT_TABLE
  if (length <= kShortCopy && (reinterpret_cast<uintptr_t>(to) | length) % sizeof(uint64_t) == 0) {
    return guarded_moves<uint64_t>(to, from, 0, length);
  }
#endif
  return guarded_copy_any(to, from, length);
}

}  // namespace uroce::device
