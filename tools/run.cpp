// `uroce run` becomes its command, so the exit status and every signal are the command's own.
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "common/error.h"
#include "tools/commands.h"
#include "tools/environment.h"
#include "tools/ports.h"
#include "tools/program.h"

namespace uroce::tools {

int run(const host::Settings& settings, char* const* command) {
  for (const device::Port& port : hold_ports(settings)) {
    if (port.active) continue;
    say(fmt::format("{} is down; bring it up with {}`uroce link up`", port.name,
                    port.netdev.empty() ? "" : "`ip link set " + port.netdev + " up` or "));
  }
  enter_environment(settings);
  start_capture(settings);
  if (const std::string obstacle = obstacle_to_preloading(command[0]); !obstacle.empty()) {
    say(obstacle);
  }
  execvp(command[0], command);
  const int error = errno;
  say(fmt::format("cannot run {}: {}", command[0], std::strerror(error)));
  return error == ENOENT ? 127 : 126;  // as a shell does
}

}  // namespace uroce::tools
