#include "host/broker/broker.h"

#include <algorithm>
#include <cerrno>

#include "common/error.h"
#include "host/broker/session.h"

namespace uroce::host {

Broker::Broker(EventLoop& loop, std::unique_ptr<Service> (&make_service)(Facilities&))
    : loop_(loop),
      network_watch_(loop.watch(network_.fd(), [this] { catch_up(); })),
      wires_(loop, [this](const Datagram& datagram) { receive(datagram); }),
      commons_{loop, network_, devices_, wires_, [this] { offer_census(); }},
      connection_manager_(make_service(*this)) {}

Broker::~Broker() = default;

void Broker::admit(Fd connection) {
  auto session = std::make_unique<Session>(*this, std::move(connection));
  const Session* name = session.get();
  sessions_[name] = std::move(session);
}

bool Broker::idle() const {
  return sessions_.empty() && holds_.empty() && !connection_manager_->busy();
}

// Done before each answer, so that a program sees the changes made before it asked.
void Broker::catch_up() {
  if (network_.refresh()) announce_changes();
}

void Broker::announce_changes() {
  // The connection manager may be the caller.
  announcement_ = loop_.at(0, [this] { connection_manager_->network_changed(); });
  update_views();
  for (Tenant* tenant : commons_.tenants) tenant->notify();
}

void Broker::update_views() {
  std::erase_if(views_, [&](const auto& entry) {
    const std::shared_ptr<View> view = entry.second.lock();
    try {
      if (view) view->update(describe(devices_.ports(entry.first), network_));
      return !view;
    } catch (const Error&) {
      return true;  // the next reader gets a new one, wherever there is room
    }
  });
}

std::shared_ptr<View> Broker::view(const Netdevs& netdevs) {
  std::shared_ptr<View> found = views_.contains(netdevs) ? views_[netdevs].lock() : nullptr;
  if (found && found->exists()) return found;
  devices_.check(netdevs);
  found = View::make(describe(devices_.ports(netdevs), network_));
  views_[netdevs] = found;
  return found;
}

Holds::Things Broker::open_ports(const Netdevs& netdevs) {
  devices_.check(netdevs);
  Holds::Things ports;
  for (const std::string& netdev : netdevs) ports.push_back(wires_.open(*network_.find(netdev)));
  return ports;
}

std::vector<device::Port> Broker::ports(const Netdevs& netdevs) {
  catch_up();
  return devices_.ports(netdevs);
}

bool Broker::is_local(const Gid& address) {
  catch_up();
  return devices_.topology({}).is_local(address);
}

std::optional<NextHop> Broker::route(const Gid& destination, const Gid& source, uint32_t ifindex) {
  catch_up();
  return network_.route(destination, source, ifindex);
}

Subscription Broker::hold_port(uint32_t ifindex) {
  const Interface* link = network_.find(ifindex);
  if (link == nullptr) fail(ENODEV, "the interface has gone");
  return wires_.open(*link);
}

bool Broker::is_enabled(uint32_t ifindex) const {
  const Interface* link = network_.find(ifindex);
  return link != nullptr && devices_.is_enabled(link->name);
}

bool Broker::send(const Datagram& datagram) {
  return is_enabled(datagram.ifindex) && wires_.send(datagram);
}

void Broker::receive(const Datagram& datagram) {
  if (is_enabled(datagram.ifindex)) {
    connection_manager_->receive(datagram);
  } else {
    ++dropped_while_down_;
  }
}

Census Broker::census() const {
  Census result{.broker = getpid(),
                .exited = commons_.exited,
                .broker_counters = {{"processes_buried", commons_.buried},
                                    {"parting_acks_sent", commons_.parting_words},
                                    {"drop_no_lane", wires_.dropped()},
                                    {"drop_port_down", dropped_while_down_}},
                .cm_counters = connection_manager_->counters()};
  for (const Tenant* tenant : commons_.tenants) result.processes.push_back(tenant->describe());
  return result;
}

void Broker::offer_census() {
  if (std::ranges::any_of(commons_.tenants, &Tenant::owes_snapshot)) return;
  for (const auto& [name, session] : sessions_) session->finish_census();
}

}  // namespace uroce::host
