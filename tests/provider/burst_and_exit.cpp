// Posts 60 unsignalled datagrams to the IPv4 address that it is given, and exits at once.
#include <arpa/inet.h>

#include <cstdlib>

#include "tests/provider/rig.h"

int main(int argc, char** argv) try {
  using namespace uroce::test;
  const Rig rig;
  ibv_qp_init_attr init = rig.qp_init(IBV_QPT_UD);
  init.cap.max_send_wr = 64;
  ibv_qp* qp = rig.make_qp(init);
  ibv_ah_attr address = rig.address();
  require(argc == 2 && inet_pton(AF_INET, argv[1], &address.grh.dgid.raw[12]) == 1 &&
              rig.move(qp, IBV_QPS_INIT, (kToInit & ~IBV_QP_ACCESS_FLAGS) | IBV_QP_QKEY) == 0 &&
              rig.move(qp, IBV_QPS_RTR) == 0 &&
              rig.move(qp, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_SQ_PSN) == 0,
          "starting");
  ibv_send_wr wr{.opcode = IBV_WR_SEND};
  wr.wr.ud = {ibv_create_ah(rig.pd, &address), qp->qp_num, 0};
  ibv_send_wr* bad = nullptr;
  for (int i = 0; i < 60; ++i) require(ibv_post_send(qp, &wr, &bad) == 0, "ibv_post_send");
  std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe): a return would close the device
} catch (...) {
  return EXIT_FAILURE;
}
