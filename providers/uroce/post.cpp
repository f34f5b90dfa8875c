// The classic posting verbs.
#include "providers/uroce/wqe_writer.h"

namespace uroce::provider {
namespace {

int write_data(WqeWriter& writer, const ibv_send_wr& wr, int entries) {
  if (entries < 0) [[unlikely]]
    return writer.reject(EINVAL, "num_sge is negative");
  return (wr.send_flags & IBV_SEND_INLINE) != 0 ? writer.set_inline(wr.sg_list, entries)
                                                : writer.set_gather(wr.sg_list, entries);
}

int write_address(WqeWriter& writer, ibv_qp_type type, const ibv_send_wr& wr) {
  if (type == IBV_QPT_XRC_SEND) writer.set_srq_number(wr.qp_type.xrc.remote_srqn);
  const auto& ud = wr.wr.ud;
  return type == IBV_QPT_UD ? writer.set_datagram(ud.ah, ud.remote_qpn, ud.remote_qkey) : 0;
}

int write_request(WqeWriter& writer, ibv_qp_type type, const ibv_send_wr& wr) {
  if (const int error = writer.begin(wr.opcode, wr.send_flags, wr.wr_id)) [[unlikely]]
    return error;
  if (const int error = write_address(writer, type, wr)) return error;
  const auto& atomic = wr.wr.atomic;
  switch (wr.opcode) {
    case IBV_WR_SEND: break;
    case IBV_WR_SEND_WITH_IMM: writer.set_immediate(wr.imm_data); break;
    case IBV_WR_SEND_WITH_INV: writer.set_invalidate(wr.invalidate_rkey); break;
    case IBV_WR_RDMA_WRITE_WITH_IMM: writer.set_immediate(wr.imm_data); [[fallthrough]];
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_READ: writer.set_remote(wr.wr.rdma.rkey, wr.wr.rdma.remote_addr); break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      writer.set_remote(atomic.rkey, atomic.remote_addr);
      writer.set_operands(atomic.swap, atomic.compare_add);
      break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      writer.set_remote(atomic.rkey, atomic.remote_addr);
      writer.set_operands(atomic.compare_add, 0);
      break;
    case IBV_WR_LOCAL_INV: writer.set_invalidate(wr.invalidate_rkey); return 0;
    case IBV_WR_BIND_MW:
      return writer.set_bind(wr.bind_mw.mw, IBV_MW_TYPE_2, wr.bind_mw.rkey, wr.bind_mw.bind_info);
    case IBV_WR_ATOMIC_WRITE:
      if ((wr.send_flags & IBV_SEND_INLINE) == 0 || wr.num_sge != 1 ||
          wr.sg_list->length != sizeof(uint64_t)) {
        return writer.reject(EINVAL, "an atomic write needs one inline buffer of 8 bytes");
      }
      writer.set_remote(wr.wr.rdma.rkey, wr.wr.rdma.remote_addr);
      break;
    default: return writer.reject(EINVAL, "ibv_send_wr cannot describe a flush: use ibv_wr_flush");
  }
  return write_data(writer, wr, wr.num_sge);
}

// Posts requests up to the first that fails, and leaves `wr` there.
template <bool kExplain>
int post_sends(Qp& qp, ibv_send_wr*& wr) {
  constexpr const char* kName = "ibv_post_send";
  if (is_inherited(qp.context)) [[unlikely]]
    return refuse_inherited(kName);
  const std::lock_guard lock(qp.send.lock);
  SendCursor cursor;
  WqeWriter writer(kName, qp, cursor);
  int error = writer.start();
  if (error != 0) [[unlikely]]
    return error;
  uint32_t end = cursor.next;
  for (; wr != nullptr; wr = wr->next) {
    error = write_request(writer, qp.qp_type, *wr);
    if (error != 0) [[unlikely]]
      break;
    end = cursor.next;
  }
  writer.post<kExplain>(end);
  return error;
}

template <bool kExplain>
[[gnu::flatten, gnu::noinline]] int post_send_list(ibv_qp* qp, ibv_send_wr* wr,
                                                   ibv_send_wr** bad_wr) {
  const int error = post_sends<kExplain>(*static_cast<Qp*>(qp), wr);
  if (error != 0 && bad_wr != nullptr) [[unlikely]]
    *bad_wr = wr;
  return error;
}

// One request with one buffer gets its own copy of the writer, in which most tests fold away.
// If it fails, nothing has been posted.
template <ibv_wr_opcode kOpcode>
bool try_post_one(Qp& qp, const ibv_send_wr& wr) {
  return !is_inherited(qp.context) && qp.send.lock.try_with([&] {
    SendCursor cursor;
    WqeWriter writer(nullptr, qp, cursor);
    if (writer.start() != 0 || writer.begin(kOpcode, wr.send_flags, wr.wr_id) != 0) return false;
    if (qp.qp_type > IBV_QPT_UC && write_address(writer, qp.qp_type, wr) != 0) [[unlikely]]
      return false;
    if (kOpcode != IBV_WR_SEND) writer.set_remote(wr.wr.rdma.rkey, wr.wr.rdma.remote_addr);
    if (write_data(writer, wr, 1) != 0) return false;
    writer.post_some<false>(cursor.next);
    return true;
  });
}

[[gnu::flatten]] int post_send(ibv_qp* handle, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  Qp& qp = *static_cast<Qp*>(handle);
  if (wr != nullptr && wr->next == nullptr && wr->num_sge == 1) [[likely]] {
    if (wr->opcode == IBV_WR_SEND ? try_post_one<IBV_WR_SEND>(qp, *wr)
        : wr->opcode == IBV_WR_RDMA_WRITE
            ? try_post_one<IBV_WR_RDMA_WRITE>(qp, *wr)
            : wr->opcode == IBV_WR_RDMA_READ && try_post_one<IBV_WR_RDMA_READ>(qp, *wr))
        [[likely]] {
      return 0;
    }
  }
  return post_send_list<false>(handle, wr, bad_wr);
}

template <bool kExplain>
int bind_mw(ibv_qp* handle, ibv_mw* mw, ibv_mw_bind* bind) {
  constexpr const char* kName = "ibv_bind_mw";
  // The library found this op through the window.
  if (handle->context != mw->context) return refuse(kName, EINVAL, "the QP is another context's");
  if (is_inherited(handle->context)) return refuse_inherited(kName);
  Qp& qp = *static_cast<Qp*>(handle);
  const std::lock_guard lock(qp.send.lock);
  SendCursor cursor;
  WqeWriter writer(kName, qp, cursor);
  const uint32_t rkey = ibv_inc_rkey(mw->rkey);
  int error = writer.start();
  if (error == 0) error = writer.begin(UROCEDV_WQE_BIND_MW, bind->send_flags, bind->wr_id);
  if (error == 0) error = writer.set_bind(mw, IBV_MW_TYPE_1, rkey, bind->bind_info);
  if (error != 0) return error;
  mw->rkey = rkey;
  writer.post<kExplain>(cursor.next);
  return 0;
}

void write_receive(urocedv_recv_wqe& wqe, uint32_t tag, const ibv_sge* list, size_t entries) {
  const Segments written =
      write_segments(reinterpret_cast<urocedv_data_seg*>(&wqe + 1), list, entries);
  wqe.control = urocedv_to_le32(urocedv_recv_wqe_segments_bits(written.count) |
                                urocedv_recv_wqe_tag_bits(tag));
}

// Writes receives up to the first that fails, and leaves `wr` there. `take_tag` is given each one's
// ring index and wr_id, keeps the wr_id, and returns the tag that will find it again.
template <typename TakeTag>
int write_receives(const char* name, WorkQueue& queue, uint32_t room, ibv_recv_wr*& wr,
                   TakeTag take_tag) {
  uint32_t next = queue.ring.index();
  int error = 0;
  for (; wr != nullptr; wr = wr->next, ++next, --room) {
    if (static_cast<uint32_t>(wr->num_sge) > queue.max_sge) [[unlikely]] {
      error =
          refuse(name, EINVAL, "num_sge is {}, but the queue takes {}", wr->num_sge, queue.max_sge);
      break;
    }
    if (room == 0) [[unlikely]] {
      error = refuse(name, ENOMEM, "the receive queue is full, at {} requests", queue.capacity);
      break;
    }
    auto& wqe = queue.ring.at<urocedv_recv_wqe>(next);
    write_receive(wqe, take_tag(next, wr->wr_id), wr->sg_list, wr->num_sge);
  }
  queue.ring.publish(next);
  return error;
}

[[gnu::cold]] int refuse_receive(const char* name, const Qp& qp) {
  if (qp.device == nullptr) return refuse(name, EINVAL, "the QP has been destroyed");
  if (qp.recv.ring.entries == nullptr) {
    return refuse(name, EINVAL, "QP {:#x} has no receive queue of its own", qp.qp_num);
  }
  return refuse(name, EINVAL, "QP {:#x} is in RESET, and takes receives only from INIT on",
                qp.qp_num);
}

int post_receives(Qp& qp, ibv_recv_wr*& wr) {
  constexpr const char* kName = "ibv_post_recv";
  if (is_inherited(qp.context)) [[unlikely]]
    return refuse_inherited(kName);
  WorkQueue& queue = qp.recv;
  const std::lock_guard lock(queue.lock);
  if (qp.current_state() == IBV_QPS_RESET || queue.ring.entries == nullptr) [[unlikely]]
    return refuse_receive(kName, qp);
  const uint32_t held = queue.ring.index() - queue.completed.load(std::memory_order_acquire);
  const uint32_t room = held < queue.capacity ? queue.capacity - held : 0;
  const int error = write_receives(kName, queue, room, wr, [&](uint32_t index, uint64_t wr_id) {
    queue.wr_ids[index & (queue.ring.count - 1)] = wr_id;
    return index;
  });
  if (qp.current_state() == IBV_QPS_ERR) [[unlikely]]
    device::ring(*qp.device);
  return error;
}

int post_receives(Srq& srq, ibv_recv_wr*& wr) {
  constexpr const char* kName = "ibv_post_srq_recv";
  if (is_inherited(srq.context)) [[unlikely]]
    return refuse_inherited(kName);
  WorkQueue& queue = srq.queue;
  const std::lock_guard lock(queue.lock);
  if (srq.device == nullptr) [[unlikely]]
    return refuse(kName, EINVAL, "the SRQ has been destroyed");
  // The device takes WQEs in ring order, so a free tag means that the next slot is free too.
  return write_receives(kName, queue, queue.capacity - srq.outstanding(), wr,
                        [&](uint32_t, uint64_t wr_id) {
                          const uint32_t tag = srq.free_tags.back();
                          srq.free_tags.pop_back();
                          queue.wr_ids[tag] = wr_id;
                          return tag;
                        });
}

template <typename Queue>
[[gnu::flatten, gnu::noinline]] int post_recv_list(typename Queue::Handle* handle, ibv_recv_wr* wr,
                                                   ibv_recv_wr** bad_wr) {
  const int error = post_receives(*static_cast<Queue*>(handle), wr);
  if (error != 0 && bad_wr != nullptr) [[unlikely]]
    *bad_wr = wr;
  return error;
}

// As try_post_one.
bool try_receive_one(Qp& qp, const ibv_recv_wr& wr) {
  WorkQueue& queue = qp.recv;
  return !is_inherited(qp.context) && queue.lock.try_with([&] {
    // A QP with no receive queue takes no segment.
    if (qp.current_state() == IBV_QPS_RESET || queue.max_sge == 0) return false;
    const uint32_t index = queue.ring.index();
    if (index - queue.completed.load(std::memory_order_acquire) >= queue.capacity) return false;
    auto& wqe = queue.ring.at<urocedv_recv_wqe>(index);
    queue.wr_ids[index & (queue.ring.count - 1)] = wr.wr_id;
    write_receive(wqe, index, wr.sg_list, 1);
    queue.ring.publish(index + 1);
    return true;
  });
}

[[gnu::noinline]] int flush_receives(Qp& qp) {
  const std::lock_guard lock(qp.recv.lock);
  if (qp.device != nullptr) device::ring(*qp.device);
  return 0;
}

[[gnu::flatten]] int post_recv(ibv_qp* handle, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  Qp& qp = *static_cast<Qp*>(handle);
  if (wr == nullptr || wr->next != nullptr || wr->num_sge != 1 || !try_receive_one(qp, *wr))
      [[unlikely]] {
    return post_recv_list<Qp>(handle, wr, bad_wr);
  }
  return qp.current_state() == IBV_QPS_ERR ? flush_receives(qp) : 0;
}

}  // namespace

[[gnu::noinline]] void note_post(Qp& qp) {
  const WorkQueue& queue = qp.send;
  const uint32_t next = queue.ring.index();
  const Forecast::Lines lines{&qp, &queue.ring.at<urocedv_send_wqe>(next),
                              &queue.wr_ids[next & (queue.ring.count - 1)], qp.device};
  const ptrdiff_t data_path = reinterpret_cast<char*>(&qp.device) - reinterpret_cast<char*>(&qp);
  static_cast<Cq*>(qp.send_cq)->forecast->note(qp.forecast_place, lines, [&](const auto& soon) {
    fetch_line(soon.handle);
    fetch_lines<4>(static_cast<const char*>(soon.handle) + data_path);
    fetch_line(soon.wqe);
    fetch_line(soon.wr_id);
    fetch_lines<device::kRingLines>(soon.device);
  });
}

void add_post_ops(abi::Ops& ops) {
  ops.post_send = explaining() ? post_send_list<true> : post_send;
  ops.bind_mw = explaining() ? bind_mw<true> : bind_mw<false>;
  ops.post_recv = post_recv;
  ops.post_srq_recv = post_recv_list<Srq>;
}

}  // namespace uroce::provider
