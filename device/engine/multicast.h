// A lane's multicast groups, and the link that reaches a group's members.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "device/core/link.h"

namespace uroce::device {

class Lane;
class WirePort;

class Multicast {
 public:
  explicit Multicast(Lane& lane) : lane_(lane) {}

  // Only while no lane runs.
  void attach(Qp& qp, const Gid& group);
  void detach(Qp& qp, const Gid& group);
  void detach_all(Qp& qp);

  Verdict deliver(const Arrival& arrival);
  std::shared_ptr<Link> link();
  // Null if the datagram stays within the host.
  WirePort* wire_for(const Route& route) const;

 private:
  class GroupLink;

  Lane& lane_;
  std::map<Gid, std::vector<Qp*>> groups_;
  std::shared_ptr<Link> link_;
};

}  // namespace uroce::device
