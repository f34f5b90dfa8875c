// The real transport, with plain memory in place of a provider and a Node in place of a lane.
#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <vector>

#include "device/shm/producer.h"
#include "device/transport/qp.h"

namespace uroce::sim {

using namespace device;
using Bytes = std::vector<std::byte>;

constexpr Pd kPd = 1;
constexpr uint32_t kQkey = 0x1234;
constexpr uint32_t kGrhSize = 40;
constexpr uint32_t kRemoteRights =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t kAllRights =
    kRemoteRights | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | 3U << kFlushAccessShift;

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

inline uint64_t address_of(const void* memory) { return reinterpret_cast<uintptr_t>(memory); }

inline urocedv_data_seg segment(Key key, uint64_t address, uint32_t length) {
  return {urocedv_to_le32(length), urocedv_to_le32(raw(key)), urocedv_to_le64(address)};
}

// A ring and its doorbell record.
class Queue {
 public:
  Queue(uint32_t count, uint32_t stride)
      : ring{nullptr, &doorbell_, count, stride}, entries_(count * stride / sizeof(uint64_t)) {
    ring.entries = entries_.data();
  }
  Queue(const Queue&) = delete;

  template <typename Entry>
  Entry& at(uint32_t position) const {
    return *static_cast<Entry*>(urocedv_ring_entry(&ring, position));
  }
  uint32_t index() const { return urocedv_load_acquire(&doorbell_.index); }
  void set_index(uint32_t value) { urocedv_store_release(&doorbell_.index, value); }

  urocedv_ring ring;

 private:
  urocedv_doorbell doorbell_{};
  std::vector<uint64_t> entries_;
};

// Remembers which events have been raised.
class Events final : public Observer {
 public:
  void on_async_event(ibv_event_type type) noexcept override { raised_ |= 1U << type; }
  bool has(ibv_event_type type) const { return (raised_ >> type & 1) != 0; }
  void clear(ibv_event_type type) { raised_ &= ~(1U << type); }

 private:
  uint32_t raised_ = 0;
};

// A receive queue, and the buffers that are posted to it.
struct Receives {
  static constexpr uint32_t kDepth = 4;

  bool has_room() const { return buffers.size() < kDepth; }
  // Posts a zeroed buffer, as two segments that meet at `cut`.
  void post(Key key, uint32_t length, uint32_t cut);

  Queue queue{kDepth, 64};
  std::map<uint32_t, Bytes> buffers;  // by tag, which counts up
  uint32_t next_tag = 0;
};

struct NodeStorage {
  KeyTable table;
  Counters totals;
};

class Node final : NodeStorage, public Fabric, public Sink {
 public:
  // `position` is 0 or 1, and only one node at a time has it.
  Node(uint32_t position, uint64_t seed, bool explains);
  ~Node() override;

  Key add_region(const Region& region);
  Key add_window(ibv_mw_type type);
  Qp* find(Qpn number) const;

  Verdict deliver(const Arrival& arrival) override;
  bool deliver_short(const Packet& packet, const std::byte* payload);
  static bool has_many_qps() { return false; }
  void on_accepted(Qpn requester, Psn end) const;
  bool aim(Qp& qp, uint32_t ah, Qpn target) override;
  void state_changed(Qp& /*qp*/) override {}
  void report(const std::string& cause) override;

  const uint32_t side;
  Route route;
  std::shared_ptr<Link> link;
  std::vector<Qp*> qps;
  std::function<void(Qpn)> after_delivery = [](Qpn) {};
  Events events;  // of its SRQ and CQs
  Receives shared;
  Srq srq{{.ring = shared.queue.ring, .pd = kPd, .observer = &events}};

 private:
  std::vector<Key> issued_;
  uint32_t waits_ = 0;
};

struct Settings {
  ibv_qp_type type = IBV_QPT_RC;  // IBV_QPT_XRC_SEND makes the far end an XRC target
  ibv_mtu mtu = IBV_MTU_256;
  uint8_t timeout = 13;
  uint8_t retries = 7;
  uint8_t rnr_retries = 7;
  uint8_t rnr_timer = 8;
  uint8_t reads_in_flight = 4;
  bool uses_srq = false;
  uint32_t area = 2048;            // bytes that the peer may reach, and the longest message
  std::array<Psn, 2> first_psn{};  // by side

  bool is_reliable() const { return type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND; }
  uint32_t mtu_bytes() const { return 128U << mtu; }
  Nanos ack_timeout() const { return Nanos{4096} << timeout; }
};

struct Cqe {
  Status status;
  bool is_recv;
  uint32_t opcode;
  uint32_t index;
  uint32_t length;
  uint32_t immediate;
};

// A QP and its rings. Its peer is the End with the same `pair` on the other node.
class End {
 public:
  static constexpr uint32_t kSendDepth = 32;
  static constexpr uint32_t kSendStride = 96;
  static constexpr uint32_t kCqDepth = 64;

  End(Node& owner, uint32_t pair, const Settings& chosen);
  ~End() { destroy(); }

  // From RESET, or from nothing, to INIT.
  void open();
  // From INIT to RTS.
  void connect();
  // From any state to RTS.
  void restart();
  void move_to(ibv_qp_state state);
  void destroy();
  ibv_qp_state state() const { return qp ? qp->current() : IBV_QPS_RESET; }
  bool is_down() const { return state() == IBV_QPS_RESET || state() == IBV_QPS_ERR; }

  // The next CQE that has not been seen. To the device, it stays unconsumed until consume().
  std::optional<Cqe> peek();
  void consume() { completions.set_index(seen_); }

  Node& node;
  const Settings& settings;
  const Qpn number;
  const Qpn peer;
  const bool uses_srq;
  Queue sends{kSendDepth, kSendStride};
  Queue completions{kCqDepth, sizeof(urocedv_cqe)};
  Receives& receives;
  Events events;
  std::unique_ptr<Qp> qp;

 private:
  ibv_qp_type type() const;

  Receives own_;
  Cq cq_;
  uint32_t seen_ = 0;
};

}  // namespace uroce::sim
