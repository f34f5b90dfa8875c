#include "host/broker/holds.h"

#include <sys/syscall.h>

namespace uroce::host {

void Holds::add(const Name& name, Things things) {
  constexpr Nanos kBlindHold = 5 * kSecond;
  Fd pidfd(static_cast<int>(syscall(SYS_pidfd_open, std::get<pid_t>(name), 0)));
  const auto end = [this, name] { holds_.erase(name); };
  Subscription ending =
      pidfd ? loop_.watch(pidfd.get(), end) : loop_.at(monotonic_now() + kBlindHold, end);
  holds_.erase(name);
  holds_.emplace(name, Hold{std::move(pidfd), std::move(ending), std::move(things)});
}

}  // namespace uroce::host
