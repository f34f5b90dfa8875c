// Access to the application's memory. Nothing pins it, so it may be unmapped while registered;
// these return false where a plain access would crash.
#pragma once

#include <cstddef>
#include <cstdint>

namespace uroce::device {

// Installs the SIGSEGV and SIGBUS handler, which passes on every fault that is not ours.
void install_fault_guard();

bool guarded_copy(void* to, const void* from, size_t length) noexcept;
// The last byte lands after all the others: programs poll it.
bool guarded_place(void* to, const void* from, size_t length) noexcept;

// `word` is aligned. Each returns the old value through `original`.
bool guarded_fetch_add(void* word, uint64_t addend, uint64_t& original) noexcept;
bool guarded_compare_swap(void* word, uint64_t compare, uint64_t swap, uint64_t& original) noexcept;
bool guarded_store(void* word, uint64_t value) noexcept;

bool guarded_call(void (*access)(void*), void* argument) noexcept;

}  // namespace uroce::device
