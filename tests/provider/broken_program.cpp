// Has the one bug that its argument names, or none. Most of them pass by luck.
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string_view>
#include <utility>

#include "tests/provider/rig.h"

namespace uroce::test {
namespace {

// Hangs.
void leave_an_event_unacknowledged(const Rig& rig) {
  ibv_qp_init_attr init = rig.qp_init();
  init.srq = rig.make_srq(1);
  ibv_qp* qp = rig.connect(rig.make_qp(init));
  ibv_async_event event{};
  require(rig.move(qp, IBV_QPS_ERR) == 0 && ibv_get_async_event(rig.context, &event) == 0,
          "getting an event");
  ibv_destroy_qp(qp);
}

void run(std::string_view bug) {
  Rig rig;
  if (bug == "unacknowledged") leave_an_event_unacknowledged(rig);
  if (bug == "small-cq") require(ibv_resize_cq(rig.cq, 10) == 0, "ibv_resize_cq");
  ibv_qp* qp = rig.make_qp(rig.qp_init());
  if (bug == "early-send") rig.send(qp, 0);
  if (bug == "missing-attribute") {
    rig.move(qp, IBV_QPS_INIT, kToInit);
    rig.move(qp, IBV_QPS_RTR, kToRtr & ~IBV_QP_MIN_RNR_TIMER);
  }
  if (bug == "busy-cq") ibv_destroy_cq(rig.cq);
  if (bug == "misplaced-iova") {
    char* start = rig.buffer.data();
    ibv_dereg_mr(ibv_reg_mr_iova(rig.pd, start, 1, reinterpret_cast<uintptr_t>(start) + 1, 0));
  }
  rig.connect(qp);

  constexpr uint64_t kDepth = 8;
  for (uint64_t id = 0; id < kDepth; ++id) {
    const bool signaled = id == kDepth - 1 && bug != "unsignalled";
    require(rig.receive(qp, id) == 0 && rig.send(qp, id, signaled ? IBV_SEND_SIGNALED : 0) == 0,
            "posting");
  }
  if (bug == "changed-buffer") {
    await_unpolled(rig.cq, kDepth + 1);
    ++rig.buffer[5];
  }
  if (bug == "deregistered-buffer") {
    await_unpolled(rig.cq, kDepth + 1);
    ibv_dereg_mr(std::exchange(rig.mr, ibv_reg_mr(rig.pd, rig.buffer.data(), 1, 0)));
  }
  await(rig.cq, bug == "unsignalled" ? kDepth : kDepth + 1);
  ++rig.buffer[5];

  if (bug == "leak-at-exit") std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe)
  require(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(rig.cq) == 0, "destroying the queues");
  if (bug == "leak-at-close") return;
  require(ibv_dereg_mr(rig.mr) == 0 && ibv_dealloc_pd(rig.pd) == 0, "freeing the memory");
}

}  // namespace
}  // namespace uroce::test

int main(int argc, char** argv) try {
  uroce::test::run(argc > 1 ? argv[1] : "");
} catch (const std::exception& error) {
  std::puts(error.what());
  return EXIT_FAILURE;
}
