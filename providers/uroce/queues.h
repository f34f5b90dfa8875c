// The objects that have queues: CQs, SRQs and QPs.
//
// Locks are taken in this order: a CQ's session, the control lock, a QP's queues, a CQ's ring, an
// SRQ's ring.
#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <vector>

#include "common/gid.h"
#include "providers/uroce/events.h"
#include "providers/uroce/forecast.h"
#include "providers/uroce/objects.h"
#include "providers/uroce/ring.h"
#include "providers/uroce/send_watch.h"

namespace uroce::provider {

// A CQE's `queue` is the index of a QP, or this bit and the index of an SRQ.
constexpr uint32_t kSharedQueue = 1U << 31;

struct Cq : abi::CqHead, Object {
  using Handle = ibv_cq;
  static constexpr const char* kNoun = "CQ";
  static constexpr uint32_t kLimit = device::kMaxCq;

  Use<Pd> domain;                // a parent domain, if it was given one
  device::Cq* device = nullptr;  // null once destroyed
  Ring ring;
  QueueLock lock;

  // From ibv_start_poll to ibv_end_poll, `session` is held and these describe the current CQE.
  QueueLock session;
  ibv_wc current{};
  uint64_t timestamp = 0;

  EventSource events;
  std::vector<uint32_t> shared_queues;  // the SRQs that have completed here
  uint32_t requested = 0;               // entries, before rounding up
  uint64_t demand = 0;                  // entries that its queues asked for
  std::unique_ptr<Forecast> forecast;   // of posts, once it has many QPs
  alignas(64) urocedv_doorbell doorbell{};
};

// A send queue, a receive queue or an SRQ.
struct WorkQueue {
  // A depth of 0 makes a queue that is always full.
  void allocate(uint32_t depth, uint32_t stride, Pd* domain, urocedv_resource resource);

  // The data path needs only the first three lines.
  alignas(64) urocedv_doorbell doorbell{};
  alignas(64) std::vector<uint64_t> wr_ids;  // by ring index, or for an SRQ by tag
  uint32_t capacity = 0;
  uint32_t max_sge = 0;
  std::atomic<uint32_t> completed{0};  // WQEs whose slots the poller has freed
  uint32_t requested = 0;              // depth, before rounding up
  Ring ring;
  QueueLock lock;
};

constexpr uint32_t recv_stride(uint32_t max_sge) {
  return sizeof(urocedv_recv_wqe) + max_sge * sizeof(urocedv_data_seg);
}

struct Srq : ibv_srq, Object {
  using Handle = ibv_srq;
  static constexpr const char* kNoun = "SRQ";
  static constexpr uint32_t kLimit = device::kMaxSrq;

  uint32_t outstanding() const {
    return static_cast<uint32_t>(queue.wr_ids.size() - free_tags.size());
  }

  Use<Pd> domain;
  Use<Xrcd> xrcd;
  Use<Cq> xrc_cq;
  std::set<Cq*> completes_on;  // any may have been destroyed
  device::Srq* device = nullptr;
  // Receives complete out of order, so each has a tag. There is room here for every tag.
  std::vector<uint16_t> free_tags;
  EventSource events;
  WorkQueue queue;
};

// Where the WQE writer has got to. Nothing is posted until the doorbell record moves to `next`.
struct SendCursor {
  urocedv_send_wqe* wqe = nullptr;
  uint32_t next = 0;
  // Of that WQE; the flags are as in its control word.
  uint32_t opcode = 0;
  uint32_t flags = 0;
};

struct Qp : abi::QpHead, Object {
  using Handle = ibv_qp;
  static constexpr const char* kNoun = "QP";
  static constexpr uint32_t kLimit = device::kMaxQp;
  static constexpr std::atomic<ibv_qp_state> kGone{IBV_QPS_RESET};

  ibv_qp_state current_state() const { return live_state->load(std::memory_order_acquire); }
  ibv_qp_cap capabilities() const {
    return {send.capacity, recv.capacity, send.max_sge, recv.max_sge, max_inline};
  }

  Use<Pd> domain;
  Use<Xrcd> xrcd;
  Use<Cq> sends_to;
  Use<Cq> receives_to;
  Use<Srq> shared;
  std::vector<Gid> groups;
  EventSource events;
  std::unique_ptr<SendWatch> watch;  // only with --explain

  // The data path's members follow.
  alignas(64) device::Qp* device = nullptr;
  const std::atomic<ibv_qp_state>* live_state = &kGone;
  uint32_t opcodes = 0;       // a bit for each urocedv_wqe_opcode that this type of QP has
  uint32_t forced_flags = 0;  // IBV_SEND_SIGNALED, for sq_sig_all
  uint32_t max_inline = 0;
  uint32_t forecast_place = 0;  // 0 unless it is in its send CQ's forecast

  // From ibv_wr_start to ibv_wr_complete.
  struct Batch {
    SendCursor cursor;
    int error = 0;
    bool needs_address = false;
  } batch;

  WorkQueue send;
  WorkQueue recv;
};

// Tells the QP's forecast of a post.
void note_post(Qp& qp);

const char* state_name(ibv_qp_state state);
[[gnu::const]] const char* type_name(ibv_qp_type type);

// Removes the unpolled CQEs of one queue.
void purge(Cq& cq, uint32_t queue);
// The same for both of a QP's CQs. Receives from an SRQ stay, or their buffers would be lost.
void purge_completions(Qp& qp);
// Notes that the SRQ's receives complete on the CQ.
void attach(Srq& srq, Cq& cq);
void detach_group(Qp& qp, Gid group);

// Give an object its ibv_wr_* functions, or those of an extended CQ.
void enable_extended_posting(Qp& qp);
void enable_extended_polling(Cq& cq);

}  // namespace uroce::provider
