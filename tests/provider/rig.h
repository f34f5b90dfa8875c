// One process's verbs objects, for tests of the provider. Whatever is left goes with the context.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <vector>

namespace uroce::test {

constexpr int kToInit = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int kToRtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kToRts = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

// Its helpers throw when a verb fails, but for those that return an errno.
struct Rig {
  Rig();
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  ibv_cq* make_cq(int entries = 256, ibv_comp_channel* channel = nullptr) const;
  ibv_srq* make_srq(uint32_t depth) const;
  ibv_qp_init_attr qp_init(ibv_qp_type type = IBV_QPT_RC) const;
  ibv_qp* make_qp(ibv_qp_init_attr init) const;
  // An RC QP that is connected to itself.
  ibv_qp* make_loop() const { return connect(make_qp(qp_init())); }
  ibv_qp* connect(ibv_qp* qp) const;

  ibv_ah_attr address() const;
  // Valid attributes for every step of connecting `qp` to itself.
  ibv_qp_attr attributes(const ibv_qp* qp, ibv_qp_state state) const;
  int move(ibv_qp* qp, ibv_qp_state state, int mask = IBV_QP_STATE) const;

  // Sends come from the first half of `buffer`, and receives go to the second.
  ibv_sge outbox() const;
  ibv_sge inbox() const;
  int send(ibv_qp* qp, uint64_t wr_id, unsigned flags = IBV_SEND_SIGNALED) const;
  int receive(ibv_qp* qp, uint64_t wr_id) const;
  int receive(ibv_srq* srq, uint64_t wr_id) const;

  std::vector<char> buffer = std::vector<char>(128);
  ibv_context* context = nullptr;
  ibv_device_attr limits{};
  ibv_pd* pd = nullptr;
  ibv_mr* mr = nullptr;
  ibv_cq* cq = nullptr;
};

void require(bool ok, const char* what);
// Waits for `count` completions.
std::vector<ibv_wc> await(ibv_cq* cq, size_t count);
// Waits until the CQ holds `count` of them, and leaves them there.
void await_unpolled(ibv_cq* cq, uint32_t count);
std::vector<uint64_t> ids_of(const std::vector<ibv_wc>& completions);
bool is_readable(int fd, int timeout_ms = 0);

constexpr int kPatienceMs = 30'000;

}  // namespace uroce::test
