#include "host/broker/holds.h"

namespace uroce::host {

void Holds::add(const Name& name, Fd pidfd, Things things) {
  constexpr Nanos kBlindHold = 5 * kSecond;
  const auto end = [this, name] { holds_.erase(name); };
  Subscription ending =
      pidfd ? loop_.watch(pidfd.get(), end) : loop_.at(monotonic_now() + kBlindHold, end);
  holds_.erase(name);
  holds_.emplace(name, Hold{std::move(pidfd), std::move(ending), std::move(things)});
}

}  // namespace uroce::host
