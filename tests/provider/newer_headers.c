/* Uses what Debian 12's verbs.h lacks. It is built by the test, against the release under test. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)  \
  do {                    \
    if (!(condition)) {   \
      perror(#condition); \
      exit(EXIT_FAILURE); \
    }                     \
  } while (0)

static const int kRights =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_FLUSH_GLOBAL;
static uint64_t target;

static struct ibv_mr* register_target(struct ibv_pd* pd) {
#ifdef HAS_REG_MR_EX
  struct ibv_mr_init_attr attr = {.length = sizeof target,
                                  .access = kRights,
                                  .comp_mask = IBV_REG_MR_MASK_ADDR,
                                  .addr = &target};
  return ibv_reg_mr_ex(pd, &attr);
#else
  return ibv_reg_mr(pd, &target, sizeof target, kRights);
#endif
}

static void connect_to(struct ibv_qp* qp, const struct ibv_qp* peer) {
  const int masks[] = {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                       [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                                       IBV_QP_MIN_RNR_TIMER,
                       [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
  struct ibv_qp_attr attr = {.path_mtu = IBV_MTU_1024,
                             .dest_qp_num = peer->qp_num,
                             .qp_access_flags = kRights,
                             .ah_attr = {.is_global = 1, .port_num = 1},
                             .max_rd_atomic = 4,
                             .max_dest_rd_atomic = 4,
                             .port_num = 1};
  CHECK(ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) == 0);
  for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; ++attr.qp_state) {
    CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]) == 0);
  }
}

static void expect(struct ibv_cq_ex* cq, enum ibv_wc_status status, enum ibv_wc_opcode opcode) {
  struct ibv_poll_cq_attr attr = {0};
  while ((errno = ibv_start_poll(cq, &attr)) != 0) CHECK(errno == ENOENT);
  CHECK(cq->status == status);
  CHECK(status != IBV_WC_SUCCESS || ibv_wc_read_opcode(cq) == opcode);
  ibv_end_poll(cq);
}

int main(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  CHECK(devices != NULL && devices[0] != NULL);
  struct ibv_context* context = ibv_open_device(devices[0]);
  CHECK(context != NULL);
  struct ibv_port_attr port = {.active_speed_ex = 1};
  CHECK(ibv_query_port(context, 1, &port) == 0 && port.active_speed_ex == 0);
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_mr* mr = register_target(pd);
  struct ibv_cq_ex* cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 8});
  CHECK(mr != NULL && cq != NULL);
  struct ibv_qp_init_attr_ex init = {
      .send_cq = ibv_cq_ex_to_cq(cq),
      .recv_cq = ibv_cq_ex_to_cq(cq),
      .cap.max_send_wr = 4,
      .qp_type = IBV_QPT_RC,
      .sq_sig_all = 1,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
      .pd = pd,
      .send_ops_flags = IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE};
  struct ibv_qp* plain = ibv_create_qp_ex(context, &init);
  struct ibv_qp* peer = ibv_create_qp_ex(context, &init);
  CHECK(plain != NULL && peer != NULL);
  connect_to(plain, peer);
  connect_to(peer, plain);

  struct ibv_qp_ex* qp = ibv_qp_to_qp_ex(plain);
  const uint64_t value = 0x0102030405060708;
  ibv_wr_start(qp);
  ibv_wr_atomic_write(qp, mr->rkey, (uintptr_t)&target, &value);
  ibv_wr_flush(qp, mr->rkey, (uintptr_t)&target, sizeof target, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
  ibv_wr_flush(qp, mr->rkey, (uintptr_t)&target, sizeof target, IBV_FLUSH_PERSISTENT, IBV_FLUSH_MR);
  CHECK(ibv_wr_complete(qp) == 0);
  expect(cq, IBV_WC_SUCCESS, IBV_WC_ATOMIC_WRITE);
  expect(cq, IBV_WC_SUCCESS, IBV_WC_FLUSH);
  expect(cq, IBV_WC_REM_ACCESS_ERR, IBV_WC_FLUSH); /* the MR has no persistent flush right */
  printf("%#llx\n", (unsigned long long)target);
  return ibv_close_device(context);
}
