// What the device needs from its host. A kernel would supply these; host/ does here.
// The device never makes two calls at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "common/endian.h"
#include "common/fd.h"
#include "common/gid.h"
#include "common/numbers.h"

namespace uroce::device {

struct Snapshot;

// One device and its only port.
struct Port {
  std::string name;    // uroce0
  std::string netdev;  // empty if the device does not speak on the network
  uint32_t ifindex = 0;
  uint64_t guid = 0;
  uint32_t mtu = 0;  // the active MTU, in bytes
  bool active = false;
  std::vector<Gid> gids;
  std::vector<Le64> gid_interfaces;  // the index of the one that has each

  // Programs scan a GID table until they meet a zero, and one may grow while they look.
  size_t gid_slots() const { return std::max<size_t>(gids.size(), 32); }
  bool operator==(const Port&) const = default;
};

class Host {
 public:
  // What the host may tell or ask the device, from within service().
  class Listener {
   public:
    virtual void ports_changed() = 0;
    virtual Snapshot snapshot() = 0;

   protected:
    ~Listener() = default;
  };

  virtual ~Host() = default;

  // Their number and order never change.
  virtual const std::vector<Port>& ports() const = 0;
  // Whether `gid` is an address of this network namespace.
  virtual bool is_local(const Gid& gid) = 0;

  // Reports the process's directory, which stays open for as long as the host.
  virtual void announce(int directory) = 0;
  // A non-blocking dual-stack UDP socket on the port's interface. It is bound to port 4791 and
  // gets the packets whose QP number (SRQ number, for XRC requests) is in `slot`.
  virtual Fd open_wire(uint32_t port, Slot slot) = 0;

  // Multicast within the host.
  virtual void join(const Gid& group, Slot slot) = 0;
  virtual void leave(const Gid& group, Slot slot) = 0;
  // Called for each datagram, so it does not wait for the broker. Sees every finished join.
  virtual void members(const Gid& group, std::vector<Slot>& slots) = 0;

  // A read-write file, zeroed at first, that every process which names the same inode gets.
  // `flags` holds O_CREAT and O_EXCL as given to ibv_open_xrcd. It lasts while any holds it open.
  virtual Fd open_xrc_domain(int inode_fd, int flags, uint64_t size) = 0;

  // Readable when service() has work. The number never changes.
  virtual int fd() const = 0;
  virtual void service(Listener& listener) = 0;

  // In the child of a fork: closes descriptors, tells nobody, and takes no lock.
  virtual void abandon() noexcept = 0;
};

}  // namespace uroce::device
