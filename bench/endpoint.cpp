#include "bench/endpoint.h"

#include <infiniband/urocedv.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "common/clock.h"

namespace uroce::bench {
namespace {

constexpr unsigned kLongestRun = 120;  // seconds
constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

template <typename T>
T* made(T* object, const char* what) {
  require(object != nullptr, what);
  return object;
}

template <typename T>
T* shared_array(size_t count) {
  void* memory =
      mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "mmap");
  return static_cast<T*>(memory);
}

}  // namespace

void require(bool ok, const char* what) {
  if (ok) [[likely]]
    return;
  std::perror(what);
  _exit(1);
}

double seconds() { return static_cast<double>(monotonic_now()) / kSecond; }

ibv_context* open_device() {
  ibv_device** list = made(ibv_get_device_list(nullptr), "ibv_get_device_list");
  return made(ibv_open_device(made(list[0], "no device")), "ibv_open_device");
}

Endpoint::Endpoint(const Shape& shape)
    : context(open_device()), pd(made(ibv_alloc_pd(context), "ibv_alloc_pd")) {
  require(ibv_query_gid(context, 1, 0, &gid) == 0, "ibv_query_gid");
  ibv_cq_init_attr_ex cq_attr{.cqe = std::min(2 * shape.qps * shape.depth, 4096U)};
  if (shape.has_channel)
    cq_attr.channel = made(ibv_create_comp_channel(context), "ibv_create_comp_channel");
  if (shape.timestamps) cq_attr.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
  cq_ex = made(ibv_create_cq_ex(context, &cq_attr), "ibv_create_cq_ex");
  cq = ibv_cq_ex_to_cq(cq_ex);
  void* memory = shape.mappable ? urocedv_alloc_buf(context, kBufferSize)
                                : std::aligned_alloc(4096, kBufferSize);
  buffer = static_cast<char*>(std::memset(made(memory, "allocate"), 0, kBufferSize));
  mr = made(ibv_reg_mr(pd, buffer, kBufferSize, kAccess), "ibv_reg_mr");
  for (uint32_t i = 0; i < shape.qps; ++i) {
    ibv_qp_init_attr_ex attr{.send_cq = cq,
                             .recv_cq = cq,
                             .cap = {shape.depth, shape.depth, kGather, 1, 64},
                             .qp_type = shape.type,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = pd,
                             .send_ops_flags = IBV_QP_EX_WITH_SEND};
    qps.push_back(made(ibv_create_qp_ex(context, &attr), "ibv_create_qp_ex"));
  }
}

Card Endpoint::card(size_t qp) const {
  return {qps[qp]->qp_num, mr->rkey, reinterpret_cast<uintptr_t>(buffer)};
}

void Endpoint::connect(size_t qp, const Card& peer) const {
  ibv_qp_attr attr{.path_mtu = IBV_MTU_4096,
                   .dest_qp_num = peer.qpn,
                   .qp_access_flags = kAccess,
                   .ah_attr = {.grh = {.dgid = gid, .hop_limit = 1}, .is_global = 1, .port_num = 1},
                   .max_rd_atomic = 16,
                   .max_dest_rd_atomic = 16,
                   .min_rnr_timer = 12,
                   .port_num = 1,
                   .timeout = 14,
                   .retry_cnt = 7,
                   .rnr_retry = 7};
  const auto move = [&](ibv_qp_state state, int mask) {
    attr.qp_state = state;
    errno = ibv_modify_qp(qps[qp], &attr, IBV_QP_STATE | mask);
    require(errno == 0, "ibv_modify_qp");
  };
  move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                        IBV_QP_MAX_QP_RD_ATOMIC);
}

void Endpoint::post_receive(uint32_t qp, uint32_t length) const {
  ibv_sge sge{reinterpret_cast<uintptr_t>(buffer) + kBufferSize / 2, length, mr->lkey};
  ibv_recv_wr wr{.wr_id = qp, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  require(ibv_post_recv(qps[qp], &wr, &bad) == 0, "ibv_post_recv");
}

int Endpoint::poll(ibv_wc* completions) const {
  const int count = ibv_poll_cq(cq, 32, completions);
  require(count >= 0, "ibv_poll_cq");
  for (int i = 0; i < count; ++i) {
    if (completions[i].status != IBV_WC_SUCCESS)
      require(false, ibv_wc_status_str(completions[i].status));
  }
  return count;
}

ptrdiff_t Endpoint::poll_receives() const {
  ibv_wc completions[32];
  return std::count_if(completions, completions + poll(completions),
                       [](const ibv_wc& done) { return done.opcode == IBV_WC_RECV; });
}

struct Team::Shared {
  pthread_barrier_t barrier;
  double result;
};

Team::Team(uint32_t members, size_t cards_each)
    : members_(members),
      cards_each_(cards_each),
      shared_(shared_array<Shared>(1)),
      cards_(shared_array<Card>(members * cards_each)) {
  pthread_barrierattr_t attr;
  pthread_barrierattr_init(&attr);
  pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared_->barrier, &attr, members);
}

double Team::run(const std::function<double(uint32_t)>& work) {
  for (uint32_t rank = 0; rank < members_; ++rank) {
    const pid_t child = fork();
    require(child >= 0, "fork");
    if (child != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(kLongestRun);
    const double result = work(rank);
    if (rank == 0) shared_->result = result;
    meet();
    _exit(0);
  }
  for (uint32_t ended = 0; ended < members_; ++ended) {
    int status = 1;
    require(wait(&status) > 0 && status == 0, "a member failed");
  }
  return shared_->result;
}

void Team::meet() { pthread_barrier_wait(&shared_->barrier); }

void Team::pair_up(uint32_t rank, const Endpoint& own) {
  for (size_t qp = 0; qp < own.qps.size(); ++qp) card(rank, qp) = own.card(qp);
  meet();
  for (size_t qp = 0; qp < own.qps.size(); ++qp) own.connect(qp, card(1 - rank, qp));
  meet();
}

void pin(uint32_t index) {
  cpu_set_t cpus;
  require(sched_getaffinity(0, sizeof cpus, &cpus) == 0, "sched_getaffinity");
  index %= CPU_COUNT(&cpus);
  int cpu = 0;
  while (!CPU_ISSET(cpu, &cpus) || index-- != 0) ++cpu;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  require(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "sched_setaffinity");
}

}  // namespace uroce::bench
