// The broker's side of one process's device: all that it holds, and clears away when it goes.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "host/broker/devices.h"
#include "host/broker/wires.h"
#include "host/protocol/census.h"
#include "host/protocol/message.h"
#include "host/protocol/multicast_table.h"
#include "host/protocol/xrc_domain.h"

namespace uroce::host {

class Tenant;

// What the tenants share.
struct Commons {
  EventLoop& loop;
  Network& network;
  Devices& devices;
  Wires& wires;
  std::function<void()> on_snapshot;  // called when a tenant answers, or goes

  Fd multicast_file = MulticastTable::make_file();
  MulticastTable multicast{multicast_file.get()};
  std::map<std::pair<Gid, Slot>, const Tenant*> members;
  XrcDomains xrc_domains;
  std::set<Tenant*> tenants;

  device::Counters exited;
  uint64_t buried = 0;
  uint64_t parting_words = 0;
};

class Tenant {
 public:
  Tenant(Commons& commons, pid_t pid, Netdevs netdevs);
  Tenant(const Tenant&) = delete;
  Tenant& operator=(const Tenant&) = delete;
  ~Tenant();

  // Throws what the client is to be told.
  Message handle(Message& request);
  // The process has died, or closed its device.
  void bury();

  // Sends the topology if it has changed.
  void notify();
  void ask_for_snapshot();
  bool owes_snapshot() const { return asked_; }
  Census::Process describe() const { return {pid_, netdevs_, asked_ ? std::nullopt : snapshot_}; }

 private:
  Message attach();
  Message open_wire(Reader& in);
  Message open_xrc_domain(Reader& in, Fd inode);
  void join(const std::pair<Gid, Slot>& membership);
  void leave(const std::pair<Gid, Slot>& membership);
  void serve_notices();
  void bury_lanes();

  Commons& commons_;
  pid_t pid_;
  Netdevs netdevs_;
  Fd notices_;
  Subscription notices_watch_;
  Topology told_;
  bool asked_ = false;
  std::optional<device::Snapshot> snapshot_;
  Fd directory_;  // of its lanes
  std::set<Wires::Handle> wires_;
};

}  // namespace uroce::host
