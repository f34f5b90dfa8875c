// A lane's RoCEv2 socket on one interface. The lane's lock is held across every call.
#pragma once

#include <map>
#include <memory>

#include "common/clock.h"
#include "common/fd.h"
#include "device/core/counters.h"
#include "device/core/link.h"
#include "device/wire/held_ack.h"
#include "device/wire/inbox.h"
#include "device/wire/outbox.h"
#include "device/wire/parting_word.h"

namespace uroce::device {

class Capture;

class WirePort {
 public:
  struct Setup {
    Fd socket;  // from Host::open_wire
    uint8_t port;
    uint32_t ifindex;
    Counters& counters;
    PartingWord& parting_word;
    Capture* capture;  // null when off
  };
  explicit WirePort(Setup setup);
  ~WirePort();

  int fd() const;
  void abandon() noexcept;

  // The link to the lane that holds `number` at the route's destination.
  std::shared_ptr<Link> link(const Route& route, Qpn number);

  // Delivers one batch of packets, whichever slot they are for. True if there were any.
  bool receive(Sink& sink) { return inbox_.receive(sink); }

  enum class Flush : uint8_t {
    kPosted,    // the application has posted; a small request may wait for company
    kReceived,  // the application is about to get completions; an ACK may wait for its reply
    kWritten,   // the same, but it is about to find a write in its memory
    kOverdue,   // all but an ACK that is still waiting so
    kAll,
  };
  void flush(Flush reason, Nanos now);
  bool awaits_reply(Nanos now) const { return ack_.is_awaiting(now); }
  // Whether packets are waiting for a flush, or for receive() to offer them again.
  bool has_backlog() const;

  // Has arrivals carry their whole route, as a GRH needs. Each then costs a little more.
  void expect_datagrams();
  void join(const Gid& group);
  void leave(const Gid& group);

 private:
  class WireLink;

  Sent transmit(WireLink& link, const Route& route, Packet& run, Buffers payload);
  bool may_wait(WireLink& link, const Packet& run);
  void send_all();

  Fd socket_;
  uint32_t ifindex_;
  Capture* capture_;
  uint32_t window_ceiling_;
  Inbox inbox_;
  Outbox outbox_;
  HeldAck ack_;
  bool urgent_ = false;  // the outbox holds a packet that may not wait for company
  std::map<std::pair<Gid, Slot>, std::shared_ptr<WireLink>> links_;
  size_t prune_at_ = 0;
};

}  // namespace uroce::device
