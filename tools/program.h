// Whether the loader will preload the shim into a program.
#pragma once

#include <string>

namespace uroce::tools {

// Why the command `name`, looked up in PATH, will not see the device. Empty if it will, or if that
// cannot be told.
std::string obstacle_to_preloading(const std::string& name);

}  // namespace uroce::tools
