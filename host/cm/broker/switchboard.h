// Joins processes to the port space and the manager, and carries MADs within the host. Like the
// manager it has no socket or clock.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "host/cm/broker/port_space.h"
#include "host/cm/broker/resolver.h"

namespace uroce::cm {

// A server that closes its listener and opens another, as perftest does, races with its client.
// So does one that names its port before it listens, as qperf does. With the kernel they win, since
// listening takes no time. So such a request waits a moment.
constexpr Nanos kEarlyRequestGrace = 250 * kMillisecond;
constexpr size_t kMaxEarlyRequests = 1024;

class Switchboard final : private Manager::Host {
 public:
  // Neither may call the switchboard. A session may be 0, or one that has ended.
  class Links {
   public:
    virtual void deliver(uint32_t session, const Record& record) = 0;
    // A MAD has been sent for `sender`. If the path is on the wire, this is to put it there.
    virtual void sent(uint32_t sender, const Path& path, const Mad& mad) = 0;
    // A MAD has come for `receiver`. `sender` is 0 if it came from the wire.
    virtual void received(uint32_t sender, uint32_t receiver, const Path& path, const Mad& mad) = 0;

   protected:
    ~Links() = default;
  };

  Switchboard(Links& links, Network& network, device::Counters& counters, uint64_t seed)
      : links_(links), network_(network), manager_(*this, counters, seed), ports_(seed) {}

  // Opens a session, or changes its devices.
  void set_devices(uint32_t session, std::vector<device::Port> devices);
  void end_session(uint32_t session);
  void obey(uint32_t session, const Record& record);
  void receive(const Path& path, const Mad& mad);
  void advance(Nanos now);
  Nanos deadline() const;

  const Manager& manager() const { return manager_; }
  const PortSpace& ports() const { return ports_; }

 private:
  struct Session {
    std::vector<device::Port> devices;
    uint32_t next_passive_id = kFirstPassiveId;
    std::optional<ServiceId> last_listened_on;
  };
  struct Letter {
    uint32_t sender;
    Path path;
    Mad mad;
  };

  void transmit(uint32_t session, const Path& path, const Mad& mad) override;
  std::optional<Owner> find_listener(const Path& path, const Mad& request) override;
  void report(Owner owner, Notice notice, const Checkpoint& connection, const Mad& cause) override;

  void bind(Owner owner, const Record& record);
  void arrive(const Letter& letter);
  bool is_early(const Mad& mad) const;
  void take_early_requests();
  void take(const Letter& letter);
  void drain();

  Links& links_;
  Network& network_;
  Manager manager_;
  PortSpace ports_;
  std::map<uint32_t, Session> sessions_;
  std::deque<Letter> outgoing_;
  std::deque<std::pair<Nanos, Letter>> early_;  // with the time at which each is refused
  Nanos now_ = 0;
  // Where find_listener placed the request that is about to be reported.
  uint32_t listener_ = 0;
  Device listeners_device_;
};

}  // namespace uroce::cm
