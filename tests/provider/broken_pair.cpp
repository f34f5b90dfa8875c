// A requester and its forked responder, with the one bug that the argument names, or none.
// It prints how its request completes, and ends with its input.
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string_view>

#include "tests/provider/rig.h"

namespace uroce::test {
namespace {

constexpr uint32_t kSize = 8192;
constexpr int kRemoteRights =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr int kRights = IBV_ACCESS_LOCAL_WRITE | kRemoteRights;
constexpr uint32_t kQkey = 7;

// OPERATION:FAULT
std::string_view bug;
bool has(std::string_view fault) { return bug.substr(bug.find(':') + 1) == fault; }
bool does(std::string_view operation) { return bug.substr(0, bug.find(':')) == operation; }

struct Card {
  uint64_t address;
  uint32_t key;
  uint32_t qp;
};

Card trade(int socket, Card card) {
  require(write(socket, &card, sizeof card) > 0 && read(socket, &card, sizeof card) > 0, "trading");
  return card;
}

struct End : Rig {
  End(ibv_qp_type type, int rights, bool in_another_pd)
      : qp(make_qp(qp_init(type))),
        memory(mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
        region(ibv_reg_mr(in_another_pd ? ibv_alloc_pd(context) : pd, memory, kSize, rights)) {
    require(region != nullptr, "ibv_reg_mr");
  }

  ibv_sge all() const { return {reinterpret_cast<uintptr_t>(memory), kSize, region->lkey}; }
  uint32_t unbound_window() const { return ibv_alloc_mw(pd, IBV_MW_TYPE_1)->rkey; }

  ibv_qp_attr towards(uint32_t peer) const {
    ibv_qp_attr attr = attributes(qp, IBV_QPS_RESET);
    attr.dest_qp_num = peer;
    attr.qp_access_flags = kRemoteRights;
    attr.qkey = kQkey;
    return attr;
  }

  void raise(ibv_qp_attr attr, ibv_qp_state last) const {
    constexpr int kReliable = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const bool is_rc = qp->qp_type == IBV_QPT_RC;
    const bool is_ud = qp->qp_type == IBV_QPT_UD;
    const int masks[] = {is_ud ? (kToInit & ~IBV_QP_ACCESS_FLAGS) | IBV_QP_QKEY : kToInit,
                         is_ud ? IBV_QP_STATE : kToRtr & ~(is_rc ? 0 : kReliable),
                         is_rc ? kToRts : IBV_QP_STATE | IBV_QP_SQ_PSN};
    for (int state = IBV_QPS_INIT; state <= last; ++state) {
      attr.qp_state = static_cast<ibv_qp_state>(state);
      require(ibv_modify_qp(qp, &attr, masks[state - IBV_QPS_INIT]) == 0, "ibv_modify_qp");
    }
  }

  ibv_qp* qp;
  void* memory;
  ibv_mr* region;
};

ibv_qp_type service() { return does("ud") ? IBV_QPT_UD : does("uc") ? IBV_QPT_UC : IBV_QPT_RC; }

void respond(int socket) {
  const End end(has("other-type") ? IBV_QPT_UC : service(),
                has("remote-rights") ? IBV_ACCESS_LOCAL_WRITE : kRights, has("other-pd"));
  const uint32_t key = has("unbound-window") ? end.unbound_window() : end.region->rkey;
  const Card peer = trade(socket, {end.all().addr, key, end.qp->qp_num});

  ibv_qp_attr attr = end.towards(has("peer-elsewhere") ? end.qp->qp_num : peer.qp);
  if (has("qp-rights")) attr.qp_access_flags = 0;
  if (has("path-mtu")) attr.path_mtu = IBV_MTU_256;
  if (has("psn")) attr.rq_psn = 0xffff00;
  if (!has("peer-reset")) end.raise(attr, has("peer-init") ? IBV_QPS_INIT : IBV_QPS_RTS);

  ibv_sge entry = end.all();
  if (has("short-receive")) entry.length = 100;
  if (has("receive-key")) entry.lkey ^= 1;
  ibv_recv_wr wr{.sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  if (!has("no-receive") && !has("peer-reset")) ibv_post_recv(end.qp, &wr, &bad);

  if (has("deregistered")) ibv_dereg_mr(end.region);
  if (has("remote-unmapped")) mprotect(end.memory, kSize, PROT_NONE);
  if (has("peer-error")) end.move(end.qp, IBV_QPS_ERR);
  if (has("peer-destroyed")) ibv_destroy_qp(end.qp);
  if (has("peer-stopped")) std::raise(SIGSTOP);
  trade(socket, {});
  for (char byte = 0; read(socket, &byte, 1) > 0;) {
  }
}

ibv_send_wr make_request(const End& end, const Card& peer) {
  const uint64_t address = peer.address + (has("past-end") ? kSize - 2000 : 0) -
                           (has("before-start") ? 16 : 0) + (has("misaligned") ? 4 : 0);
  ibv_send_wr wr{.num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  wr.wr.rdma = {address, peer.key};
  if (does("write")) wr.opcode = IBV_WR_RDMA_WRITE;
  if (does("read")) wr.opcode = IBV_WR_RDMA_READ;
  if (does("atomic")) {
    wr.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
    wr.wr.atomic = {address, 1, 0, peer.key};
  }
  if (does("ud")) {
    ibv_ah_attr attr = end.address();
    ibv_pd* pd = has("address-pd") ? ibv_alloc_pd(end.context) : end.pd;
    wr.wr.ud = {ibv_create_ah(pd, &attr), peer.qp, has("qkey") ? kQkey + 1 : kQkey};
  }
  if (does("invalidate")) {
    wr.opcode = IBV_WR_SEND_WITH_INV;
    wr.invalidate_rkey = peer.key;
  }
  if (does("bind")) {
    wr.opcode = IBV_WR_BIND_MW;
    wr.num_sge = 0;
    ibv_mw* window = ibv_alloc_mw(end.pd, IBV_MW_TYPE_2);
    const uint64_t length = has("too-wide") ? kSize + 1 : kSize;
    wr.bind_mw = {window, window->rkey, {end.region, end.all().addr, length, kRemoteRights}};
  }
  return wr;
}

void request(int socket, pid_t responder) {
  const int rights = has("local-rights") ? 0 : kRights | (has("too-wide") ? IBV_ACCESS_MW_BIND : 0);
  const End end(service(), rights, false);
  const Card peer = trade(socket, {.qp = end.qp->qp_num});
  ibv_qp_attr attr = end.towards(peer.qp);
  if (has("no-receive")) attr.rnr_retry = 2;
  if (bug.find(":peer-") != std::string_view::npos || has("other-type")) attr.timeout = 1;
  if (has("psn")) attr.timeout = 16;
  end.raise(attr, IBV_QPS_RTS);
  if (has("peer-stopped")) {
    waitpid(responder, nullptr, WUNTRACED);
  } else {
    trade(socket, {});
  }

  ibv_sge entry = end.all();
  entry.length = does("atomic") ? 8 : does("ud") ? 200 : 2048;
  if (has("above-mtu")) entry.length = kSize;
  if (has("local-key")) entry.lkey ^= 1;
  if (has("window-as-lkey")) entry.lkey = end.unbound_window();
  if (has("local-past-end")) entry.length = kSize + 1;
  if (has("local-unmapped")) mprotect(end.memory, kSize, PROT_NONE);
  ibv_send_wr wr = make_request(end, peer);
  wr.sg_list = &entry;
  if (has("empty")) {  // not a bug: UCX flushes with this
    wr = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
  }
  ibv_send_wr* bad = nullptr;
  if (has("cq-overrun")) ibv_resize_cq(end.cq, 1);
  for (int left = has("cq-overrun") ? 4 : 1; left > 0; --left) {
    require(ibv_post_send(end.qp, &wr, &bad) == 0, "ibv_post_send");
  }
  if (has("cq-overrun")) std::getchar();
  std::puts(ibv_wc_status_str(await(end.cq, 1)[0].status));
  std::fflush(stdout);
  std::getchar();
}

}  // namespace
}  // namespace uroce::test

int main(int argc, char** argv) try {
  using namespace uroce::test;
  int ends[2];
  require(argc == 2 && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "starting");
  bug = argv[1];
  const pid_t child = fork();
  close(ends[child == 0 ? 0 : 1]);
  child == 0 ? respond(ends[1]) : request(ends[0], child);
} catch (const std::exception& error) {
  std::puts(error.what());
  return EXIT_FAILURE;
}
