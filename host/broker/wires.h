// Port 4791 on each interface: open while anyone holds it, and read for what no lane takes.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "host/broker/service.h"
#include "host/broker/socket_group.h"

namespace uroce::host {

class Wires {
 public:
  using Receiver = std::function<void(const Datagram&)>;
  using Handle = std::shared_ptr<SocketGroup>;

  // `receiver` gets the datagrams for QP1.
  Wires(EventLoop& loop, Receiver receiver) : loop_(loop), receiver_(std::move(receiver)) {}

  Handle open(const Interface& link);
  Handle adopt(SocketGroup::Keeper keeper);

  bool send(const Datagram& datagram);
  // Those that were for no lane, or too short to tell.
  uint64_t dropped() const { return dropped_; }

 private:
  Handle find(uint32_t ifindex) const;
  Handle start(SocketGroup group);
  void receive(int socket, uint32_t ifindex);

  EventLoop& loop_;
  Receiver receiver_;
  std::map<uint32_t, std::weak_ptr<SocketGroup>> groups_;
  uint64_t dropped_ = 0;
};

}  // namespace uroce::host
