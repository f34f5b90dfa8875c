// What `uroce run` tells the processes under it, through their environment.
#pragma once

#include <string>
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

  // Throws SetupError if a variable holds a bad value.
  static Settings from_environment();
  // Every variable, with an empty value for what is off.
  Variables variables() const;
};

}  // namespace uroce::host
