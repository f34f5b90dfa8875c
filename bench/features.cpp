// Streams that each use one further feature, to set beside a stream of plain writes or sends.
#include <infiniband/urocedv.h>

#include "bench/cases.h"
#include "bench/endpoint.h"

namespace uroce::bench {
namespace {

constexpr uint32_t kRequests = 1 << 19;
constexpr uint32_t kDepth = 128;
constexpr unsigned kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
constexpr unsigned kFlushGlobal = 1 << 8;  // rdma-core 44 has no name for it

// Millions a second. Each call of `start` posts work that makes one completion.
template <typename Start, typename Poll>
double rate_of(Start start, Poll poll) {
  const double began = seconds();
  for (uint32_t posted = 0, completed = 0; completed < kRequests; completed += poll()) {
    for (; posted < kRequests && posted - completed < kDepth / 2; ++posted) start();
  }
  return kRequests / (seconds() - began) / 1e6;
}

template <typename Start>
double rate_of(const Endpoint& own, Start start) {
  ibv_wc completions[32];
  return rate_of(start, [&] { return own.poll(completions); });
}

// `expose` makes the passive target's memory, and `measure` runs at the other end.
template <typename Expose, typename Measure>
double against_target(const Shape& shape, Expose expose, Measure measure) {
  Team team(2, 2);
  return team.run([&](uint32_t rank) {
    pin(rank);
    const Endpoint own(shape);
    team.pair_up(rank, own);
    if (rank == 1) team.card(1, 1) = expose(own);
    team.meet();
    return rank == 0 ? measure(own, team.card(1, 1)) : 0;
  });
}

Card plain(const Endpoint& own) { return own.card(0); }

Card registered(const Endpoint& own, unsigned access) {
  const ibv_mr* mr = ibv_reg_mr_iova2(own.pd, own.buffer, Endpoint::kBufferSize, 0, access);
  require(mr != nullptr, "ibv_reg_mr");
  return {0, mr->rkey, 0};
}

template <typename Expose, typename Adjust>
double write_rate(uint32_t size, const Shape& shape, Expose expose, Adjust adjust) {
  return against_target(shape, expose, [&](const Endpoint& own, const Card& peer) {
    ibv_sge sge{reinterpret_cast<uintptr_t>(own.buffer), size, own.mr->lkey};
    ibv_send_wr wr{.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
    wr.wr.rdma = {peer.address, peer.rkey};
    adjust(own, wr);
    return rate_of(own, [&] { own.post(wr); });
  });
}

template <typename Expose>
double write_rate(uint32_t size, Expose expose, const Shape& shape = {}) {
  return write_rate(size, shape, expose, [](const Endpoint&, ibv_send_wr&) {});
}

// A request that binds a new type 2 window.
ibv_send_wr binding(const Endpoint& own) {
  ibv_mr* mr =
      ibv_reg_mr(own.pd, own.buffer, Endpoint::kBufferSize, kWritable | IBV_ACCESS_MW_BIND);
  ibv_mw* window = ibv_alloc_mw(own.pd, IBV_MW_TYPE_2);
  require(mr != nullptr && window != nullptr, "ibv_alloc_mw");
  ibv_send_wr wr{.opcode = IBV_WR_BIND_MW};
  wr.bind_mw = {
      window, window->rkey, {mr, own.card(0).address, mr->length, IBV_ACCESS_REMOTE_WRITE}};
  return wr;
}

}  // namespace

double write_plain(uint32_t size) { return write_rate(size, plain); }
double read_plain(uint32_t size) {
  return write_rate(size, {}, plain,
                    [](const Endpoint&, ibv_send_wr& wr) { wr.opcode = IBV_WR_RDMA_READ; });
}
double write_timestamped(uint32_t size) { return write_rate(size, plain, {.timestamps = true}); }

double write_to_window(uint32_t size) {
  return write_rate(size, [](const Endpoint& own) {
    ibv_send_wr wr = binding(own);
    own.post(wr);
    return Card{0, wr.bind_mw.rkey, own.card(0).address};
  });
}

double write_on_demand(uint32_t size) {
  return write_rate(size, [](const Endpoint& own) {
    const ibv_mr* mr = ibv_reg_mr(own.pd, nullptr, SIZE_MAX, kWritable | IBV_ACCESS_ON_DEMAND);
    require(mr != nullptr, "ibv_reg_mr");
    return Card{0, mr->rkey, own.card(0).address};
  });
}

double write_to_device_memory(uint32_t size) {
  return write_rate(size, [&](const Endpoint& own) {
    ibv_alloc_dm_attr attr{.length = size};
    ibv_dm* memory = ibv_alloc_dm(own.context, &attr);
    require(memory != nullptr, "ibv_alloc_dm");
    const ibv_mr* mr = ibv_reg_dm_mr(own.pd, memory, 0, size, kWritable | IBV_ACCESS_ZERO_BASED);
    require(mr != nullptr, "ibv_reg_dm_mr");
    return Card{0, mr->rkey, 0};
  });
}

double write_from_null_mr(uint32_t size) {
  return write_rate(size, {}, plain, [](const Endpoint& own, ibv_send_wr& wr) {
    const ibv_mr* mr = ibv_alloc_null_mr(own.pd);
    require(mr != nullptr, "ibv_alloc_null_mr");
    wr.sg_list->lkey = mr->lkey;
  });
}

double write_moderated(uint32_t size) {
  return write_rate(size, {}, plain, [](const Endpoint& own, ibv_send_wr&) {
    ibv_modify_cq_attr attr{IBV_CQ_ATTR_MODERATE, {.cq_count = 16, .cq_period = 50}};
    require(ibv_modify_cq(own.cq, &attr) == 0 && ibv_req_notify_cq(own.cq, 0) == 0,
            "ibv_modify_cq");
  });
}

double write_atomically(uint32_t size) {
  return write_rate(size, {}, plain, [](const Endpoint&, ibv_send_wr& wr) {
    wr.opcode = IBV_WR_ATOMIC_WRITE;
    wr.send_flags = IBV_SEND_INLINE;
  });
}

// By hand, as Debian's libibverbs has no call for it.
double flush_range(uint32_t size) {
  const auto expose = [](const Endpoint& own) { return registered(own, kWritable | kFlushGlobal); };
  return against_target({}, expose, [&](const Endpoint& own, const Card& peer) {
    urocedv_qp rings{};
    require(urocedv_query_qp(own.qps[0], &rings, sizeof rings) == 0, "urocedv_query_qp");
    uint32_t posted = 0;
    return rate_of(own, [&] {
      *static_cast<urocedv_send_wqe*>(urocedv_ring_entry(&rings.send, posted)) = {
          urocedv_to_le32(urocedv_send_wqe_opcode_bits(UROCEDV_WQE_FLUSH) |
                          urocedv_send_wqe_signaled_bits(1)),
          urocedv_to_le32(size), urocedv_to_le32(urocedv_send_wqe_flush_placement_bits(1)),
          urocedv_to_le32(peer.rkey)};
      urocedv_store_release(&rings.send.doorbell->index, ++posted);
      urocedv_ring_qp(own.qps[0]);
    });
  });
}

double bind_and_invalidate(uint32_t /*size*/) {
  return against_target({}, plain, [](const Endpoint& own, const Card&) {
    ibv_send_wr bind = binding(own);
    ibv_send_wr invalidate{.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = bind.bind_mw.rkey};
    bool is_bound = false;
    return rate_of(own, [&] { own.post((is_bound = !is_bound) ? bind : invalidate); });
  });
}

// One QP binds a window and sends to itself. The send invalidates the window, or else the QP does.
double bind_and_send(uint32_t invalidates) {
  const Endpoint own({.depth = 2 * kDepth});
  own.connect(0, own.card(0));
  ibv_send_wr bind = binding(own);
  ibv_sge sge{reinterpret_cast<uintptr_t>(own.buffer), sizeof(uint64_t), own.mr->lkey};
  ibv_send_wr send{.sg_list = &sge,
                   .num_sge = 1,
                   .opcode = invalidates != 0 ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND,
                   .invalidate_rkey = bind.bind_mw.rkey};
  ibv_send_wr invalidate{.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = bind.bind_mw.rkey};
  return rate_of(
      [&] {
        own.post_receive(0, sge.length);
        own.post(bind);
        own.post(send);
        if (invalidates == 0) own.post(invalidate);
      },
      [&] { return own.poll_receives(); });
}

// One QP sends to itself, by its own number or through a group that it has joined.
double datagrams(uint32_t is_multicast) {
  constexpr uint32_t kSize = 100;
  const Endpoint own({.depth = kDepth, .type = IBV_QPT_UD});
  ibv_qp* qp = own.qps[0];
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .qkey = 1, .port_num = 1};
  for (const int mask : {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, +IBV_QP_SQ_PSN}) {
    require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0, "ibv_modify_qp");
    attr.qp_state = static_cast<ibv_qp_state>(attr.qp_state + 1);
  }
  ibv_ah_attr address{.grh = {.dgid = own.gid, .hop_limit = 1}, .is_global = 1, .port_num = 1};
  ibv_gid& gid = address.grh.dgid;
  if (is_multicast != 0) gid.raw[12] = 239;
  require(is_multicast == 0 || ibv_attach_mcast(qp, &gid, 0) == 0, "ibv_attach_mcast");
  ibv_sge sge{reinterpret_cast<uintptr_t>(own.buffer), kSize, own.mr->lkey};
  ibv_send_wr wr{.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
  wr.wr.ud = {ibv_create_ah(own.pd, &address), is_multicast != 0 ? 0xffffff : qp->qp_num,
              attr.qkey};
  return rate_of(
      [&] {
        own.post_receive(0, kSize + sizeof(ibv_grh));
        own.post(wr);
      },
      [&] { return own.poll_receives(); });
}

}  // namespace uroce::bench
