// What `uroce run` tells the processes under it, through their environment.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "device/options.h"

namespace uroce::host {

constexpr size_t kMaxNetdevs = 16;

struct Settings {
  using Variables = std::vector<std::pair<std::string, std::string>>;

  std::string directory;             // holds the shim, its libraries and the broker
  std::vector<std::string> netdevs;  // none for the one device that stays within the host
  device::Options options;

  // Both throw SetupError if a variable holds a bad value.
  static Settings from_environment();
  static Settings from(const std::function<std::string(const char* name)>& look_up);
  // Takes names separated by commas. Skips those already there.
  void add_netdevs(std::string_view list);
  // Every variable, with an empty value for what is off.
  Variables variables() const;
};

}  // namespace uroce::host
