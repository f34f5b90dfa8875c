// First contact with the broker.
#pragma once

#include <cstdint>

#include "common/fd.h"
#include "host/client/settings.h"

namespace uroce::host {

enum class Role : uint32_t {
  kDevice = 1,
  kCm,    // the connection is handed to the connection manager, which has its own messages
  kTool,  // the command, or the shim
};

// A non-blocking connection (common/unix_socket.h) that the broker has accepted for `role`.
// Starts the broker if there is none. Throws Error or SetupError.
Fd connect_broker(Role role, const Settings& settings);

}  // namespace uroce::host
