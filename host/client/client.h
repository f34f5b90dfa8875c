// How the provider gets a host for its device.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "device/host.h"
#include "host/client/settings.h"

namespace uroce::host {

// Connects to the broker, which is started if need be. Throws Error or SetupError.
std::unique_ptr<device::Host> open_host(const Settings& settings);

// The index in Host::ports() of the ibv_device called `name`. Empty if the device is not ours, as
// none is in a process that runs without uroce's environment. Does not contact the broker.
std::optional<uint32_t> port_index(std::string_view name) noexcept;

}  // namespace uroce::host
