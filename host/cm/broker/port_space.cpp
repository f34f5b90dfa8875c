#include "host/cm/broker/port_space.h"

#include <cerrno>

namespace uroce::cm {
namespace {

bool covers(const Binding& binding, const Gid& address) {
  if (!is_wildcard(binding.address)) return binding.address == address;
  if (binding.address.is_ipv4()) return address.is_ipv4();
  return !address.is_ipv4() || binding.ipv6_only == 0;
}

}  // namespace

bool PortSpace::Claim::conflicts_with(const Claim& other) const {
  const bool shared = binding.reuse != 0 && other.binding.reuse != 0;
  if (owner == other.owner || (shared && !listening && !other.listening)) return false;
  return covers(binding, other.binding.address) || covers(other.binding, binding.address);
}

uint16_t PortSpace::pick_ephemeral(uint16_t space) {
  constexpr unsigned kCount = kLastEphemeral - kFirstEphemeral + 1;
  for (unsigned tries = 0; tries < kCount; ++tries) {
    const auto port = static_cast<uint16_t>(kFirstEphemeral + cursor_++ % kCount);
    if (!claims_.contains({space, port})) return port;
  }
  return 0;
}

int PortSpace::claim(Owner owner, Binding& binding, bool listening) {
  if (keys_.size() >= kMaxConnections) return ENOMEM;
  if (binding.port.get() == 0) binding.port.set(pick_ephemeral(binding.space.get()));
  if (binding.port.get() == 0) return EADDRNOTAVAIL;
  const Key key{binding.space.get(), binding.port.get()};
  const Claim wanted{owner, binding, listening};
  if (const auto held = claims_.find(key); held != claims_.end()) {
    for (const Claim& other : held->second) {
      if (wanted.conflicts_with(other)) return EADDRINUSE;
    }
  }
  release(owner);
  claims_[key].push_back(wanted);
  keys_[owner] = key;
  return 0;
}

void PortSpace::release(Owner owner) {
  const auto key = keys_.find(owner);
  if (key == keys_.end()) return;
  const auto held = claims_.find(key->second);
  std::erase_if(held->second, [&](const Claim& claim) { return claim.owner == owner; });
  if (held->second.empty()) claims_.erase(held);
  keys_.erase(key);
}

void PortSpace::release_session(uint32_t session) {
  auto next = keys_.lower_bound({session, 0});
  while (next != keys_.end() && next->first.session == session) release((next++)->first);
}

size_t PortSpace::count_listeners() const {
  size_t count = 0;
  for (const auto& [key, claims] : claims_) {
    for (const Claim& claim : claims) count += claim.listening ? 1 : 0;
  }
  return count;
}

std::optional<Owner> PortSpace::find_listener(ServiceId service, const Gid& address) const {
  const auto held = claims_.find({service.space(), service.port()});
  if (!service.is_ip() || held == claims_.end()) return std::nullopt;
  for (const Claim& claim : held->second) {
    if (claim.listening && covers(claim.binding, address)) return claim.owner;
  }
  return std::nullopt;
}

}  // namespace uroce::cm
