// A lane's slot on this host, and its connections to other lanes. The lane's lock is held across
// every call.
//
// A few busy ("hot") connections are polled directly, which costs their producers nothing. The
// others set a bit in the lane's record, so an empty poll does not grow with the number of peers.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "device/shm/shm_link.h"

namespace uroce::device {

class ShmPort {
 public:
  // Claims a free slot, chosen at random.
  ShmPort(Directory& directory, uint32_t lane, Counters& counters, bool uses_ack_packets);
  ~ShmPort();

  Slot slot() const { return own_.slot; }
  LaneRecord& record() const { return record_; }
  const std::shared_ptr<ShmLink>& link(Slot slot);

  // Readable when on_readable() has connections to accept, greet or close.
  int fd() const { return events_.get(); }
  void on_readable();
  void abandon() noexcept;

  // True if anything moved. Only a caller that will come back by itself may heat a connection.
  // `owner` is what Consumer::take and Producer::reap need.
  template <typename Owner>
  bool poll(Owner& owner, bool may_heat) {
    if (record_.rung.load(__ATOMIC_SEQ_CST) != 0) [[unlikely]]
      list_rung();
    bool any_moved = false;
    for (size_t i = 0; i < listed_.size(); ++i) {
      Connection& connection = *listed_[i];
      const bool moved = connection.service(owner);
      any_moved |= moved;
      if (connection.is_hot()) [[likely]] {
        connection.uses |= moved ? 1 : 0;
      } else if (!keep_listed(i, moved && may_heat)) {
        --i;
      }
    }
    return any_moved;
  }
  // Stops polling the idle hot connections, or all of them.
  void cool(Nanos now, bool all);
  // Whether poll() must be called again soon, even if no peer rings.
  bool needs_poll() const { return !listed_.empty(); }
  // Whether on_readable() must be, as a peer is waiting for a free descriptor.
  bool needs_retry() const { return accept_failed_; }

  // Waits out every direct copy that began before this call.
  // Loans from the range, and from the QP `ended`, are revoked first.
  void await_copies(const std::byte* memory = nullptr, uint64_t length = 0, Qpn ended = {});

  // For ShmLink: tries to connect, and says why the last try failed.
  void connect(Slot slot);
  int last_refusal() const { return last_refusal_; }

 private:
  void accept();
  Connection& add(Fd socket, std::optional<Slot> connected_to);
  void on_readable(Connection& connection);
  void list(Connection& connection);
  [[gnu::noinline]] void list_rung();
  [[gnu::noinline]] bool keep_listed(size_t position, bool is_busy);
  void warm(Connection& connection);
  [[gnu::noinline]] void remove(Connection& connection);
  void share_out_memory(Connection& newcomer);

  Endpoint own_;
  LaneRecord& record_;
  Fd listener_;
  Fd events_;
  std::vector<Connection*> listed_;  // those that poll() visits
  uint32_t hot_ = 0;
  uint32_t count_ = 0;
  uint32_t span_ = 0;  // of each ring's data
  uint32_t used_ = 0;  // no connection has this number, or a higher one
  bool accept_failed_ = false;
  int last_refusal_ = 0;
  // A plain array, so that the child of a fork finds it whole whenever the fork came.
  std::array<std::unique_ptr<Connection>, kMaxConnections> connections_;
  std::array<std::shared_ptr<ShmLink>, kSlots> links_;
};

}  // namespace uroce::device
