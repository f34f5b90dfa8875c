// For --explain: bugs that pass by luck, and would not on other hardware or under more load.
#pragma once

#include <fmt/core.h>

#include <cstdint>

#include "device/commands.h"

namespace uroce::provider {

struct Context;
struct Cq;

void say_warning(fmt::string_view format, fmt::format_args args) noexcept;

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args... args) noexcept {
  say_warning(format, fmt::make_format_args(args...));
}

// Counts a queue's depth against the CQ that it completes on.
void add_demand(Cq& cq, uint32_t depth) noexcept;

void warn_of_misplaced_iova(const device::Region& region);

// `when` starts the sentence.
void warn_of_leaks(Context& context, const char* when);

}  // namespace uroce::provider
