// How the transport sends and is given packets. A lane's lock is held across every call.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "device/core/buffers.h"
#include "device/core/list.h"
#include "device/core/packet.h"
#include "device/core/window.h"

namespace uroce::device {

enum class Sent : uint8_t {
  kYes,      // sent, queued to be sent, or lost on the way
  kBlocked,  // no room: nothing was taken
  kFault,    // the payload's memory is gone: nothing was taken
};

struct Qp;

// What a link can see of a QP at its far end.
struct PeerQp {
  bool exists = false;
  uint32_t state = 0;  // an ibv_qp_state
  Qpn peer{};
};

// The way to one lane of one host. Always owned by a shared_ptr.
class Link : public std::enable_shared_from_this<Link> {
 public:
  virtual ~Link() = default;

  // Sends the run, or as many whole packets from its front as fit: then it lowers `run.length`
  // and clears kLast.
  virtual Sent transmit(const Route& route, Packet& run, Buffers payload) = 0;

  // Does a whole read or write in the peer's memory, if that is allowed and is the faster way.
  // The QP has nothing else in flight. `awaited` says that the application is likely to be waiting.
  virtual bool shortcut(const Packet& /*request*/, Buffers /*local*/, bool /*awaited*/) {
    return false;
  }
  // The QP has given up what it has in flight: the link must not report on it, or read its
  // buffers, after this.
  virtual void recall(Qpn /*source*/) {}
  // Whether a silence is known to be a living peer that has not had its turn on a CPU.
  virtual bool peer_is_behind(Qpn /*source*/) { return false; }
  // Nothing, if the link cannot tell.
  virtual std::optional<PeerQp> look_up(Qpn /*number*/) { return std::nullopt; }

  // Null if the link loses nothing.
  Window* window = nullptr;
  bool is_local = false;  // leads to this host
  bool is_ring = false;   // writes straight to a ring, so it can take short requests

  // The transport's: QPs that wait for room, and the link's place among those that have some.
  List<Qp> waiting;
  Place<Link> place{this};
};

// A packet that has arrived.
struct Arrival {
  const Packet& packet;
  const Route& route;  // within a host, filled in only for UD
  const std::byte* payload = nullptr;
  bool from_wire = false;
  // The link tells the sender of each request that is accepted, so no ACK is needed.
  bool link_acknowledges = false;
  // The link can offer the packet again soon, which beats an RNR NAK or a drop.
  bool can_wait = false;
  // How many leading bytes the link has put where foresee() said. `payload` holds the rest.
  uint32_t placed = 0;
};

enum class Verdict : uint8_t {
  kAccepted,  // a request was carried out, with all before it
  kDone,      // anything else: answered, refused or dropped
  kWait,      // only if `can_wait`: the application is about to post a receive
};

struct Foresight {
  std::byte* place = nullptr;   // where the whole payload will go, if that is known
  bool is_out_of_turn = false;  // the payload will not be looked at
};

// Where a link hands what it receives.
class Sink {
 public:
  virtual Verdict deliver(const Arrival& arrival) = 0;
  // For an RC run from this host. `ahead` whole messages like it, which were foreseen, come first.
  virtual Foresight foresee(const Packet& /*packet*/, uint32_t /*ahead*/) { return {}; }

 protected:
  ~Sink() = default;
};

}  // namespace uroce::device
