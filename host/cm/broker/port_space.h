// The ports that all of a broker's processes share.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "host/cm/broker/manager.h"
#include "host/cm/protocol.h"

namespace uroce::cm {

class PortSpace {
 public:
  static constexpr uint16_t kFirstEphemeral = 32768;
  static constexpr uint16_t kLastEphemeral = 60999;

  explicit PortSpace(uint64_t seed) : cursor_(seed) {}

  // Takes the port, or an ephemeral one, in place of any that `owner` had. Returns 0 or an errno.
  int claim(Owner owner, Binding& binding, bool listening);
  bool holds(Owner owner) const { return keys_.contains(owner); }
  bool is_bound(ServiceId service) const {
    return claims_.contains({service.space(), service.port()});
  }
  void release(Owner owner);
  void release_session(uint32_t session);

  std::optional<Owner> find_listener(ServiceId service, const Gid& address) const;
  size_t size() const { return keys_.size(); }
  size_t count_listeners() const;

 private:
  using Key = std::pair<uint16_t, uint16_t>;  // space and port
  struct Claim {
    Owner owner;
    Binding binding;
    bool listening;

    bool conflicts_with(const Claim& other) const;
  };

  uint16_t pick_ephemeral(uint16_t space);

  std::map<Key, std::vector<Claim>> claims_;
  std::map<Owner, Key> keys_;
  uint64_t cursor_;
};

}  // namespace uroce::cm
