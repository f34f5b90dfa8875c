// The subcommands of `uroce`. Each returns the exit status, or throws Error.
#pragma once

#include <string>

#include "common/clock.h"
#include "host/client/settings.h"

namespace uroce::tools {

// Becomes `command`, which ends with a null. Returns only if it cannot.
int run(const host::Settings& settings, char* const* command);

enum class EnvFormat : uint8_t { kShell, kDocker, kPlain };
int print_env(const host::Settings& settings, EnvFormat format);

struct StatOptions {
  bool json = false;
  bool watch = false;
  Nanos interval = kSecond;
  uint64_t count = 0;  // of reports when watching, or 0 for no end
};
int show_stat(const host::Settings& settings, const StatOptions& options);

int set_link(const host::Settings& settings, bool up);

int doctor(const host::Settings& settings);

}  // namespace uroce::tools
