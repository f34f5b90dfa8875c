// Lists in options and variables.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace uroce::host {

// The parts of `list` between any of `separators`, less the empty ones.
inline std::vector<std::string_view> split(std::string_view list, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!list.empty()) {
    const std::string_view part = list.substr(0, list.find_first_of(separators));
    list.remove_prefix(std::min(part.size() + 1, list.size()));
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

}  // namespace uroce::host
