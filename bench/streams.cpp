#include <infiniband/urocedv.h>

#include <numeric>
#include <random>
#include <thread>

#include "bench/cases.h"
#include "bench/endpoint.h"

namespace uroce::bench {
namespace {

constexpr uint32_t kMessages = 2 << 20;
constexpr uint32_t kInFlight = 128;

double millions_per_second(uint64_t count, double start) {
  return static_cast<double>(count) / (seconds() - start) / 1e6;
}

// Each API posts a signalled send, and reaps completions, handing their wr_id to `each`.
struct Classic {
  Classic(const Endpoint& endpoint, uint32_t length) : own(endpoint), size(length) {}

  void post(uint32_t qp) const { post_list<1>(qp, 0); }
  template <int kPieces>
  void post_list(uint32_t qp, unsigned flags, ibv_wr_opcode opcode = IBV_WR_SEND) const {
    ibv_sge list[kPieces];
    for (int i = 0; i < kPieces; ++i) {
      const uint32_t length = size / kPieces + (i == 0 ? size % kPieces : 0);
      list[i] = {reinterpret_cast<uintptr_t>(own.buffer + size_t{size} * i), length, own.mr->lkey};
    }
    ibv_send_wr wr;
    wr.wr_id = qp;
    wr.next = nullptr;
    wr.sg_list = list;
    wr.num_sge = kPieces;
    wr.opcode = opcode;
    wr.imm_data = 0;
    wr.send_flags = IBV_SEND_SIGNALED | flags;
    ibv_send_wr* bad = nullptr;
    require(ibv_post_send(own.qps[qp], &wr, &bad) == 0, "ibv_post_send");
  }
  template <typename Each>
  void reap(Each each) const {
    ibv_wc completions[32];
    const int count = own.poll(completions);
    for (int i = 0; i < count; ++i) {
      each(static_cast<uint32_t>(completions[i].wr_id), completions[i].opcode == IBV_WC_RECV);
    }
  }

  const Endpoint& own;
  uint32_t size;
};

struct Inline : Classic {
  using Classic::Classic;
  void post(uint32_t qp) const { post_list<1>(qp, IBV_SEND_INLINE); }
};

struct Immediate : Classic {
  using Classic::Classic;
  void post(uint32_t qp) const { post_list<1>(qp, 0, IBV_WR_SEND_WITH_IMM); }
};

struct Gather : Classic {
  using Classic::Classic;
  void post(uint32_t qp) const { post_list<Endpoint::kGather>(qp, 0); }
};

// Takes the QPs in a new order each time round, so that the next cannot be foreseen.
struct Unordered : Classic {
  using Classic::Classic;
  void post(uint32_t turn) {
    const auto count = static_cast<uint32_t>(own.qps.size());
    if (turn == 0) {
      do stride = random() % count;
      while (std::gcd(stride, count) != 1);
    }
    qp += stride;
    if (qp >= count) qp -= count;
    Classic::post(qp);
  }
  std::minstd_rand random;
  uint32_t stride = 1;
  uint32_t qp = 0;
};

struct Builder : Classic {
  using Classic::Classic;
  void post(uint32_t /*qp*/) const {
    ibv_wr_start(qp_ex);
    qp_ex->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(qp_ex);
    ibv_wr_set_sge(qp_ex, own.mr->lkey, reinterpret_cast<uintptr_t>(own.buffer), size);
    require(ibv_wr_complete(qp_ex) == 0, "ibv_wr_complete");
  }
  ibv_qp_ex* qp_ex = ibv_qp_to_qp_ex(own.qps[0]);
};

struct ExtendedCq : Classic {
  using Classic::Classic;
  template <typename Each>
  void reap(Each each) const {
    ibv_poll_cq_attr attr{};
    if (ibv_start_poll(own.cq_ex, &attr) != 0) return;
    int count = 0;
    do {
      require(own.cq_ex->status == IBV_WC_SUCCESS, "a completion");
      each(static_cast<uint32_t>(own.cq_ex->wr_id), ibv_wc_read_opcode(own.cq_ex) == IBV_WC_RECV);
    } while (++count < 32 && ibv_next_poll(own.cq_ex) == 0);
    ibv_end_poll(own.cq_ex);
  }
};

// Only the sender goes by hand.
struct Direct : Classic {
  Direct(const Endpoint& endpoint, uint32_t length) : Classic(endpoint, length) {
    require(urocedv_query_qp(own.qps[0], &rings, sizeof rings) == 0 &&
                urocedv_query_cq(own.cq, &cq, sizeof cq) == 0,
            "urocedv_query");
  }
  void post(uint32_t /*qp*/) {
    auto* wqe = static_cast<urocedv_send_wqe*>(urocedv_ring_entry(&rings.send, posted));
    *wqe = {urocedv_to_le32(urocedv_send_wqe_opcode_bits(UROCEDV_WQE_SEND) |
                            urocedv_send_wqe_signaled_bits(1) | urocedv_send_wqe_segments_bits(1)),
            urocedv_to_le32(size)};
    *reinterpret_cast<urocedv_data_seg*>(wqe + 1) = {
        urocedv_to_le32(size), urocedv_to_le32(own.mr->lkey),
        urocedv_to_le64(reinterpret_cast<uintptr_t>(own.buffer))};
    urocedv_store_release(&rings.send.doorbell->index, ++posted);
    urocedv_ring_qp(own.qps[0]);
  }
  template <typename Each>
  void reap(Each each) {
    if (posted == 0) return Classic::reap(each);
    if (urocedv_peek_cqe(&cq.ring, consumed) == nullptr) urocedv_progress_cq(own.cq);
    for (; const urocedv_cqe* cqe = urocedv_peek_cqe(&cq.ring, consumed); ++consumed) {
      require(urocedv_cqe_status(cqe) == UROCEDV_CQE_SUCCESS, "a CQE");
      each(0, false);
    }
    urocedv_store_release(&cq.ring.doorbell->index, consumed);
  }

  urocedv_qp rings{};
  urocedv_cq cq{};
  uint32_t posted = 0;
  uint32_t consumed = 0;
};

// Sends `sends` messages over the first `qps` QPs in turn, and takes `receives`.
template <typename Api>
void exchange(Api& api, uint32_t qps, uint32_t sends, uint32_t receives) {
  uint32_t posted = 0;
  uint32_t completed = 0;
  uint32_t received = 0;
  uint32_t qp = 0;
  while (completed < sends || received < receives) {
    for (; posted < sends && posted - completed < kInFlight; ++posted) {
      api.post(qp);
      qp = qp + 1 == qps ? 0 : qp + 1;
    }
    api.reap([&](uint32_t id, bool is_receive) {
      ++(is_receive ? received : completed);
      if (is_receive) api.own.post_receive(id, api.size);
    });
  }
}

void fill_receives(const Endpoint& own, uint32_t depth, uint32_t size) {
  for (uint32_t qp = 0; qp < own.qps.size(); ++qp) {
    for (uint32_t i = 0; i < depth; ++i) own.post_receive(qp, size);
  }
}

template <typename Api>
double stream(uint32_t size, uint32_t qps = 1, uint32_t mrs = 0) {
  Team team(2, qps);
  return team.run([&](uint32_t rank) {
    pin(rank);
    const Shape shape{.qps = qps, .depth = std::max(2 * kInFlight / qps, 4U)};
    const Endpoint own(shape);
    for (uint32_t i = 0; i < mrs; ++i)
      require(ibv_reg_mr(own.pd, own.buffer + i, 1, 0) != nullptr, "ibv_reg_mr");
    team.pair_up(rank, own);
    fill_receives(own, shape.depth, size);
    Api api(own, size);
    team.meet();
    const double start = seconds();
    exchange(api, qps, rank == 0 ? kMessages : 0, rank == 0 ? 0 : kMessages);
    return millions_per_second(kMessages, start);
  });
}

}  // namespace

double rate_classic(uint32_t size) { return stream<Classic>(size); }
double rate_inline(uint32_t size) { return stream<Inline>(size); }
double rate_immediate(uint32_t size) { return stream<Immediate>(size); }
double rate_gather(uint32_t size) { return stream<Gather>(size); }
double rate_wr(uint32_t size) { return stream<Builder>(size); }
double rate_extended_cq(uint32_t size) { return stream<ExtendedCq>(size); }
double rate_direct(uint32_t size) { return stream<Direct>(size); }
double rate_over_qps(uint32_t qps) { return stream<Classic>(8, qps); }
double rate_over_unordered_qps(uint32_t qps) { return stream<Unordered>(8, qps); }
double rate_with_mrs(uint32_t mrs) { return stream<Classic>(8, 1, mrs); }

// Each thread sends between its own two QPs, all of which the main thread made.
double rate_in_threads(uint32_t threads) {
  std::vector<Endpoint> endpoints;
  for (uint32_t i = 0; i < threads; ++i) {
    const Endpoint& own = endpoints.emplace_back(Shape{.qps = 2, .depth = 2 * kInFlight});
    own.connect(0, own.card(1));
    own.connect(1, own.card(0));
    fill_receives(own, 2 * kInFlight, 8);
  }
  const double start = seconds();
  std::vector<std::thread> workers;
  for (uint32_t i = 0; i < threads; ++i) {
    workers.emplace_back([&, i] {
      pin(i);
      Classic api(endpoints[i], 8);
      exchange(api, 1, kMessages, kMessages);
    });
  }
  for (std::thread& worker : workers) worker.join();
  return millions_per_second(uint64_t{kMessages} * threads, start);
}

double rate_all_to_all(uint32_t processes) {
  const uint32_t peers = processes - 1;
  const uint32_t sends = kMessages / processes / peers * peers;
  Team team(processes, peers);
  return team.run([&](uint32_t rank) {
    const Endpoint own({.qps = peers, .depth = 2 * kInFlight});
    for (uint32_t qp = 0; qp < peers; ++qp) team.card(rank, qp) = own.card(qp);
    team.meet();
    for (uint32_t qp = 0; qp < peers; ++qp)
      own.connect(qp, team.card((rank + 1 + qp) % processes, peers - 1 - qp));
    fill_receives(own, 2 * kInFlight, 8);
    Classic api(own, 8);
    team.meet();
    const double start = seconds();
    exchange(api, peers, sends, sends);
    team.meet();
    return millions_per_second(uint64_t{sends} * processes, start);
  });
}

}  // namespace uroce::bench
