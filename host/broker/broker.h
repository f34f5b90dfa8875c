// The broker's parts, joined together.
#pragma once

#include <map>
#include <memory>

#include "host/broker/holds.h"
#include "host/broker/tenant.h"
#include "host/broker/view.h"

namespace uroce::host {

class Session;

class Broker final : public Facilities {
 public:
  Broker(EventLoop& loop, std::unique_ptr<Service> (&make_service)(Facilities&));
  ~Broker();

  // Serves a connection from one of this user's processes.
  void admit(Fd connection);
  bool idle() const;

  EventLoop& loop() override { return loop_; }
  std::vector<device::Port> ports(const Netdevs& netdevs) override;
  bool is_local(const Gid& address) override;
  std::optional<NextHop> route(const Gid& destination, const Gid& source,
                               uint32_t ifindex) override;
  bool is_kernel_gid(const Gid& address) override { return kernel_has_gid(address); }
  Subscription hold_port(uint32_t ifindex) override;
  bool send(const Datagram& datagram) override;

 private:
  friend class Session;

  void catch_up();
  void announce_changes();
  void update_views();
  bool is_enabled(uint32_t ifindex) const;
  void receive(const Datagram& datagram);
  Holds::Things open_ports(const Netdevs& netdevs);
  std::shared_ptr<View> view(const Netdevs& netdevs);
  Census census() const;
  void offer_census();

  EventLoop& loop_;
  Network network_;
  Subscription network_watch_;
  Subscription announcement_;
  Devices devices_{network_};
  Wires wires_;
  Commons commons_;
  Holds holds_{loop_};
  std::map<Netdevs, std::weak_ptr<View>> views_;
  uint64_t dropped_while_down_ = 0;
  std::map<const Session*, std::unique_ptr<Session>> sessions_;
  std::unique_ptr<Service> connection_manager_;
};

}  // namespace uroce::host
