// The part of `uroce doctor` that runs under uroce, on the stock libibverbs.
//   uroce-self-test release   prints the library's release
//   uroce-self-test traffic   moves data between two processes, and checks it
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <vector>

#include "common/error.h"

namespace uroce::tools {
namespace {

constexpr size_t kWords = 1 << 18;
constexpr unsigned kSeconds = 30;

template <typename T>
auto own(T* object, int (*destroy)(T*), std::string_view action) {
  if (object == nullptr) fail_errno(action);
  return std::unique_ptr<T, int (*)(T*)>(object, destroy);
}

void require(int error, std::string_view action) {
  errno = error;
  if (error != 0) fail_errno(action);
}

ibv_context* open_device() {
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr),
                                                                  ibv_free_device_list);
  for (ibv_device** each = list.get(); each != nullptr && *each != nullptr; ++each) {
    if (std::string_view(ibv_get_device_name(*each)) == "uroce0") return ibv_open_device(*each);
  }
  fail(ENODEV, "libibverbs does not list uroce0");
}

void require_active(ibv_context* context) {
  ibv_port_attr port{};
  require(ibv_query_port(context, 1, &port), "query the port");
  if (port.state != IBV_PORT_ACTIVE) fail(ENETDOWN, "the port is down");
}

// Both processes send, and neither goes on until the other has.
template <typename T>
T trade(int socket, const T& ours) {
  T theirs{};
  if (send(socket, &ours, sizeof ours, MSG_NOSIGNAL) < 0 ||
      recv(socket, &theirs, sizeof theirs, MSG_WAITALL) <= 0) {
    fail(EPIPE, "the other process of the test has failed");
  }
  return theirs;
}

void connect(ibv_qp* qp, uint32_t peer) {
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                   .path_mtu = IBV_MTU_256,
                   .dest_qp_num = peer,
                   .ah_attr = {.grh = {.hop_limit = 1}, .is_global = 1, .port_num = 1},
                   .min_rnr_timer = 12,
                   .port_num = 1,
                   .timeout = 18,
                   .retry_cnt = 7,
                   .rnr_retry = 7};
  require(ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) == 0 ? 0 : errno, "read GID 0");
  require(ibv_modify_qp(qp, &attr,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
          "move a QP to INIT");
  attr.qp_state = IBV_QPS_RTR;
  require(ibv_modify_qp(qp, &attr,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                            IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
          "move a QP to RTR");
  attr.qp_state = IBV_QPS_RTS;
  require(ibv_modify_qp(qp, &attr,
                        IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                            IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
          "move a QP to RTS");
}

void await_success(ibv_cq* cq) {
  ibv_wc completion{};
  while (checked(ibv_poll_cq(cq, 1, &completion), "poll a CQ") == 0) usleep(100);
  if (completion.status != IBV_WC_SUCCESS) {
    fail(EIO, "a request failed: {}", ibv_wc_status_str(completion.status));
  }
}

// Sends the first half of a buffer into the second half of the other's.
void exchange_data(int socket) {
  std::vector<uint32_t> words(2 * kWords);
  const auto context = own(open_device(), ibv_close_device, "open uroce0");
  require_active(context.get());
  const auto pd = own(ibv_alloc_pd(context.get()), ibv_dealloc_pd, "allocate a PD");
  const auto cq =
      own(ibv_create_cq(context.get(), 2, nullptr, nullptr, 0), ibv_destroy_cq, "create a CQ");
  const auto mr =
      own((ibv_reg_mr)(pd.get(), words.data(), words.size() * 4, IBV_ACCESS_LOCAL_WRITE),
          ibv_dereg_mr, "register memory");
  ibv_qp_init_attr init{.send_cq = cq.get(),
                        .recv_cq = cq.get(),
                        .cap = {1, 1, 1, 1},
                        .qp_type = IBV_QPT_RC,
                        .sq_sig_all = 1};
  const auto qp = own(ibv_create_qp(pd.get(), &init), ibv_destroy_qp, "create a QP");
  const uint32_t peer = trade(socket, qp->qp_num);
  connect(qp.get(), peer);

  std::iota(words.begin(), words.begin() + kWords, qp->qp_num);
  ibv_sge source{reinterpret_cast<uintptr_t>(words.data()), kWords * 4, mr->lkey};
  ibv_sge target{source.addr + source.length, source.length, mr->lkey};
  ibv_recv_wr receive{.sg_list = &target, .num_sge = 1};
  ibv_send_wr send{.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_SEND};
  ibv_recv_wr* bad_receive = nullptr;
  ibv_send_wr* bad_send = nullptr;
  require(ibv_post_recv(qp.get(), &receive, &bad_receive), "post a receive");
  trade(socket, true);
  require(ibv_post_send(qp.get(), &send, &bad_send), "post a send");
  await_success(cq.get());
  await_success(cq.get());
  for (size_t i = 0; i < kWords; ++i) {
    if (words[kWords + i] != peer + i) fail(EIO, "word {} arrived changed", i);
  }
  trade(socket, true);
}

void test_traffic() {
  int ends[2];
  checked(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "open a Unix socket");
  const bool is_child = checked(fork(), "start a process") == 0;
  alarm(kSeconds);
  close(ends[is_child ? 0 : 1]);
  exchange_data(ends[is_child ? 1 : 0]);
  if (is_child) return;
  wait(nullptr);
  fmt::print("two processes sent each other 1 MiB over RC, and it arrived unchanged\n");
}

// The file is named for it, as in libibverbs.so.1.14.44.0.
void print_release() {
  Dl_info library{};
  char path[PATH_MAX];
  if (dladdr(dlsym(RTLD_DEFAULT, "ibv_open_device"), &library) == 0 ||
      realpath(library.dli_fname, path) == nullptr) {
    fail(ENOENT, "cannot find the library's file");
  }
  const std::string_view name = basename(path);
  const size_t minor = name.find('.', std::string_view("libibverbs.so.1.").size());
  fmt::print("rdma-core {} ({})\n", minor < name.size() ? name.substr(minor + 1) : "?", path);
}

}  // namespace
}  // namespace uroce::tools

int main(int argc, char** argv) try {
  if (argc > 1 && std::string_view(argv[1]) == "release") {
    uroce::tools::print_release();
  } else {
    uroce::tools::test_traffic();
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print("{}\n", error.what());
  return 1;
}
