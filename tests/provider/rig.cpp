#include "tests/provider/rig.h"

#include <infiniband/urocedv.h>
#include <poll.h>

#include <cerrno>
#include <system_error>

#include "common/clock.h"

namespace uroce::test {

void require(bool ok, const char* what) {
  if (!ok) throw std::system_error(errno, std::generic_category(), what);
}

Rig::Rig() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  require(devices != nullptr && devices[0] != nullptr, "ibv_get_device_list");
  context = ibv_open_device(devices[0]);
  ibv_free_device_list(devices);
  require(context != nullptr, "ibv_open_device");
  require(ibv_query_device(context, &limits) == 0, "ibv_query_device");
  pd = ibv_alloc_pd(context);
  require(pd != nullptr, "ibv_alloc_pd");
  mr = ibv_reg_mr(pd, buffer.data(), buffer.size(), +IBV_ACCESS_LOCAL_WRITE);
  require(mr != nullptr, "ibv_reg_mr");
  cq = make_cq();
}

Rig::~Rig() { ibv_close_device(context); }

ibv_cq* Rig::make_cq(int entries, ibv_comp_channel* channel) const {
  ibv_cq* made = ibv_create_cq(context, entries, nullptr, channel, 0);
  require(made != nullptr, "ibv_create_cq");
  return made;
}

ibv_srq* Rig::make_srq(uint32_t depth) const {
  ibv_srq_init_attr init{.attr = {.max_wr = depth, .max_sge = 1}};
  ibv_srq* made = ibv_create_srq(pd, &init);
  require(made != nullptr, "ibv_create_srq");
  return made;
}

ibv_qp_init_attr Rig::qp_init(ibv_qp_type type) const {
  return {.send_cq = cq, .recv_cq = cq, .cap = {8, 8, 1, 1, 0}, .qp_type = type};
}

ibv_qp* Rig::make_qp(ibv_qp_init_attr init) const {
  ibv_qp* made = ibv_create_qp(pd, &init);
  require(made != nullptr, "ibv_create_qp");
  return made;
}

ibv_qp* Rig::connect(ibv_qp* qp) const {
  require(move(qp, IBV_QPS_INIT, kToInit) == 0 && move(qp, IBV_QPS_RTR, kToRtr) == 0 &&
              move(qp, IBV_QPS_RTS, kToRts) == 0,
          "ibv_modify_qp");
  return qp;
}

ibv_ah_attr Rig::address() const {
  ibv_ah_attr attr{.grh = {.hop_limit = 1}, .is_global = 1, .port_num = 1};
  require(ibv_query_gid(context, 1, 0, &attr.grh.dgid) == 0, "ibv_query_gid");
  return attr;
}

ibv_qp_attr Rig::attributes(const ibv_qp* qp, ibv_qp_state state) const {
  return {.qp_state = state,
          .path_mtu = IBV_MTU_1024,
          .dest_qp_num = qp->qp_num,
          .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
          .ah_attr = address(),
          .max_rd_atomic = 1,
          .max_dest_rd_atomic = 1,
          .min_rnr_timer = 1,
          .port_num = 1,
          .timeout = 18,
          .retry_cnt = 7,
          .rnr_retry = 7};
}

int Rig::move(ibv_qp* qp, ibv_qp_state state, int mask) const {
  ibv_qp_attr attr = attributes(qp, state);
  return ibv_modify_qp(qp, &attr, mask);
}

ibv_sge Rig::outbox() const {
  return {reinterpret_cast<uintptr_t>(buffer.data()), static_cast<uint32_t>(buffer.size() / 2),
          mr->lkey};
}

ibv_sge Rig::inbox() const {
  ibv_sge entry = outbox();
  entry.addr += entry.length;
  return entry;
}

int Rig::send(ibv_qp* qp, uint64_t wr_id, unsigned flags) const {
  ibv_sge entry = outbox();
  ibv_send_wr wr{
      .wr_id = wr_id, .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = flags};
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp, &wr, &bad);
}

int Rig::receive(ibv_qp* qp, uint64_t wr_id) const {
  ibv_sge entry = inbox();
  ibv_recv_wr wr{.wr_id = wr_id, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_recv(qp, &wr, &bad);
}

int Rig::receive(ibv_srq* srq, uint64_t wr_id) const {
  ibv_sge entry = inbox();
  ibv_recv_wr wr{.wr_id = wr_id, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_srq_recv(srq, &wr, &bad);
}

std::vector<ibv_wc> await(ibv_cq* cq, size_t count) {
  const Nanos deadline = monotonic_now() + kPatienceMs * kMillisecond;
  std::vector<ibv_wc> completions(count);
  for (size_t got = 0; got < count;) {
    const int polled = ibv_poll_cq(cq, static_cast<int>(count - got), &completions[got]);
    require(polled >= 0 && monotonic_now() < deadline, "waiting for a completion");
    got += polled;
  }
  return completions;
}

void await_unpolled(ibv_cq* cq, uint32_t count) {
  urocedv_cq direct{};
  require(urocedv_query_cq(cq, &direct, sizeof direct) == 0, "urocedv_query_cq");
  const uint32_t last = urocedv_from_le32(direct.ring.doorbell->index) + count - 1;
  while (urocedv_peek_cqe(&direct.ring, last) == nullptr) urocedv_progress_cq(cq);
}

std::vector<uint64_t> ids_of(const std::vector<ibv_wc>& completions) {
  std::vector<uint64_t> ids;
  ids.reserve(completions.size());
  for (const ibv_wc& wc : completions) ids.push_back(wc.wr_id);
  return ids;
}

bool is_readable(int fd, int timeout_ms) {
  pollfd wanted{.fd = fd, .events = POLLIN};
  return poll(&wanted, 1, timeout_ms) == 1;
}

}  // namespace uroce::test
