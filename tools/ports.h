// Opening the ports that a command's settings name.
#pragma once

#include <vector>

#include "device/host.h"
#include "host/client/settings.h"

namespace uroce::tools {

// They stay open, and the broker stays, until this process or what it execs has exited.
// Throws a SetupError if one cannot work.
std::vector<device::Port> hold_ports(const host::Settings& settings);

}  // namespace uroce::tools
