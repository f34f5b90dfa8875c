#include "device/engine/multicast.h"

#include <cerrno>

#include "common/error.h"
#include "device/engine/engine.h"

namespace uroce::device {
namespace {

bool has_port(const std::vector<Qp*>& members, uint32_t port) {
  return std::any_of(members.begin(), members.end(), [&](Qp* qp) { return qp->port == port; });
}

}  // namespace

class Multicast::GroupLink final : public Link {
 public:
  explicit GroupLink(Lane& lane) : lane_(lane) {}

  Sent transmit(const Route& route, Packet& run, Buffers payload) override {
    if (run.destination != kMulticastQpn) {
      ++lane_.counters.drop_unreachable;
      return Sent::kYes;
    }
    slots_.clear();
    lane_.engine.members(route.destination, slots_);
    // All get it or none does, so that a retry brings nobody a second copy.
    for (const Slot slot : slots_) {
      if (lane_.shm.link(slot)->is_full()) return Sent::kBlocked;
    }
    if (WirePort* wire = lane_.multicast.wire_for(route)) {
      const Sent sent = wire->link(route, kMulticastQpn)->transmit(route, run, payload);
      if (sent != Sent::kYes) return sent;
    }
    for (const Slot slot : slots_) {
      if (lane_.shm.link(slot)->transmit(route, run, payload) == Sent::kFault) return Sent::kFault;
    }
    return Sent::kYes;
  }

 private:
  Lane& lane_;
  std::vector<Slot> slots_;
};

std::shared_ptr<Link> Multicast::link() {
  if (!link_) link_ = std::make_shared<GroupLink>(lane_);
  return link_;
}

WirePort* Multicast::wire_for(const Route& route) const {
  return route.source.is_ipv4() == route.destination.is_ipv4() ? lane_.wire(route.port) : nullptr;
}

void Multicast::attach(Qp& qp, const Gid& group) {
  if (!group.is_multicast()) fail(EINVAL, "{} is not a multicast GID", group.text());
  const auto found = groups_.find(group);
  std::vector<Qp*> members = found != groups_.end() ? found->second : std::vector<Qp*>{};
  if (std::find(members.begin(), members.end(), &qp) != members.end()) return;

  if (lane_.wire(qp.port) != nullptr && !has_port(members, qp.port))
    lane_.wire(qp.port)->join(group);
  if (members.empty()) lane_.engine.host->join(group, lane_.shm.slot());
  members.push_back(&qp);
  groups_[group] = std::move(members);
}

void Multicast::detach(Qp& qp, const Gid& group) {
  const auto found = groups_.find(group);
  if (found == groups_.end() || std::erase(found->second, &qp) == 0) {
    fail(EINVAL, "the QP is not attached to {}", group.text());
  }
  const bool leaves_wire = lane_.wire(qp.port) != nullptr && !has_port(found->second, qp.port);
  if (found->second.empty()) {
    groups_.erase(found);
    lane_.engine.host->leave(group, lane_.shm.slot());
  }
  if (leaves_wire) lane_.wire(qp.port)->leave(group);
}

void Multicast::detach_all(Qp& qp) {
  std::vector<Gid> joined;
  for (const auto& [group, members] : groups_) {
    if (std::find(members.begin(), members.end(), &qp) != members.end()) joined.push_back(group);
  }
  for (const Gid& group : joined) detach(qp, group);
}

Verdict Multicast::deliver(const Arrival& arrival) {
  const auto found = groups_.find(arrival.route.destination);
  if (found == groups_.end()) {
    ++lane_.counters.drop_no_qp;
    return Verdict::kDone;
  }
  // It can be offered again only while nobody has had it.
  Arrival offer = arrival;
  for (Qp* qp : found->second) {
    if (arrival.from_wire && arrival.route.port != qp->port) continue;
    if (qp->deliver(offer) == Verdict::kWait) return Verdict::kWait;
    offer.can_wait = false;
  }
  return Verdict::kAccepted;
}

}  // namespace uroce::device
