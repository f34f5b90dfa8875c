/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posts and polls by hand: an RC QP, connected to itself, sends messages with immediate data.
 *
 *   cc urocedv_loopback.c -luroce -libverbs && uroce run -- ./a.out
 */
#include <errno.h>
#include <infiniband/urocedv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGES = 1000, MESSAGE_SIZE = 64, BUFFER_SIZE = 2 * MESSAGE_SIZE, DEPTH = 4 };

struct endpoint {
  struct ibv_context* context;
  struct ibv_pd* pd;
  struct ibv_cq* cq;
  struct ibv_qp* qp;
  struct ibv_mr* mr;
  char* outbox;
  char* inbox;

  struct urocedv_qp queues;
  struct urocedv_cq completions;
  /* Free-running indices. The doorbell records get copies of them. */
  uint32_t sent, posted, polled;
};

static void require(bool ok, const char* what) {
  if (ok) return;
  fprintf(stderr, "cannot %s: %s\n", what, strerror(errno));
  exit(EXIT_FAILURE);
}

static struct ibv_context* open_device(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  struct ibv_device** device = devices;
  while (device != NULL && *device != NULL && !urocedv_is_supported(*device)) ++device;
  errno = ENODEV;
  require(device != NULL && *device != NULL, "find a uroce device; is this under `uroce run`?");
  struct ibv_context* context = ibv_open_device(*device);
  require(context != NULL, "open the device");
  ibv_free_device_list(devices);
  return context;
}

static void connect_to_self(struct ibv_qp* qp) {
  struct ibv_qp_attr attr = {
      .qp_state = IBV_QPS_INIT,
      .port_num = 1,
      .path_mtu = IBV_MTU_1024,
      .dest_qp_num = qp->qp_num,
      .ah_attr = {.is_global = 1, .port_num = 1, .grh.hop_limit = 64},
      .timeout = 14,
      .retry_cnt = 7,
      .rnr_retry = 7,
  };
  const int to_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  const int to_rtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  const int to_rts = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                     IBV_QP_MAX_QP_RD_ATOMIC;
  require(ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) == 0, "read GID 0");
  require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_init) == 0, "move the QP to INIT");
  attr.qp_state = IBV_QPS_RTR;
  require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_rtr) == 0, "move the QP to RTR");
  attr.qp_state = IBV_QPS_RTS;
  require(ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_rts) == 0, "move the QP to RTS");
}

/* Objects are made with the ordinary verbs. */
static void set_up(struct endpoint* self) {
  self->context = open_device();
  self->pd = ibv_alloc_pd(self->context);
  require(self->pd != NULL, "allocate a PD");
  self->outbox = urocedv_alloc_buf(self->context, BUFFER_SIZE);
  require(self->outbox != NULL, "allocate a buffer");
  self->inbox = self->outbox + MESSAGE_SIZE;
  self->mr = ibv_reg_mr(self->pd, self->outbox, BUFFER_SIZE, IBV_ACCESS_LOCAL_WRITE);
  require(self->mr != NULL, "register the buffer");
  self->cq = ibv_create_cq(self->context, 2 * DEPTH, NULL, NULL, 0);
  require(self->cq != NULL, "create a CQ");
  struct ibv_qp_init_attr init = {
      .send_cq = self->cq,
      .recv_cq = self->cq,
      .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC,
  };
  self->qp = ibv_create_qp(self->pd, &init);
  require(self->qp != NULL, "create a QP");
  connect_to_self(self->qp);

  require(urocedv_query_qp(self->qp, &self->queues, sizeof self->queues) == 0,
          "get the QP's rings");
  require(urocedv_query_cq(self->cq, &self->completions, sizeof self->completions) == 0,
          "get the CQ's ring");
}

static void tear_down(struct endpoint* self) {
  require(ibv_destroy_qp(self->qp) == 0 && ibv_destroy_cq(self->cq) == 0 &&
              ibv_dereg_mr(self->mr) == 0 && urocedv_free_buf(self->context, self->outbox) == 0 &&
              ibv_dealloc_pd(self->pd) == 0 && ibv_close_device(self->context) == 0,
          "tear down");
}

static void describe_buffer(struct urocedv_data_seg* segment, const struct ibv_mr* mr,
                            const char* buffer) {
  segment->length = urocedv_to_le32(MESSAGE_SIZE);
  segment->lkey = urocedv_to_le32(mr->lkey);
  segment->addr = urocedv_to_le64((uintptr_t)buffer);
}

static void post_receive(struct endpoint* self) {
  const struct urocedv_ring* ring = &self->queues.recv;
  struct urocedv_recv_wqe* wqe = urocedv_ring_entry(ring, self->posted);
  wqe->control =
      urocedv_to_le32(urocedv_recv_wqe_segments_bits(1) | urocedv_recv_wqe_tag_bits(self->posted));
  describe_buffer((struct urocedv_data_seg*)(wqe + 1), self->mr, self->inbox);
  urocedv_store_release(&ring->doorbell->index, ++self->posted);
}

static void post_send(struct endpoint* self, __be32 imm_data) {
  const struct urocedv_ring* ring = &self->queues.send;
  struct urocedv_send_wqe* wqe = urocedv_ring_entry(ring, self->sent);
  memset(wqe, 0, sizeof *wqe);
  wqe->control =
      urocedv_to_le32(urocedv_send_wqe_opcode_bits(UROCEDV_WQE_SEND_IMM) |
                      urocedv_send_wqe_signaled_bits(1) | urocedv_send_wqe_segments_bits(1));
  wqe->length = urocedv_to_le32(MESSAGE_SIZE);
  wqe->immediate = urocedv_imm_to_desc(imm_data);
  describe_buffer((struct urocedv_data_seg*)(wqe + 1), self->mr, self->outbox);
  urocedv_store_release(&ring->doorbell->index, ++self->sent);
  urocedv_ring_qp(self->qp);
}

/* Waits for the next CQE, and gives its slot back only after reading it. */
static struct ibv_wc poll_one(struct endpoint* self) {
  const struct urocedv_ring* ring = &self->completions.ring;
  const struct urocedv_cqe* cqe;
  while ((cqe = urocedv_peek_cqe(ring, self->polled)) == NULL) urocedv_progress_cq(self->cq);
  struct ibv_wc wc = {
      .wr_id = urocedv_cqe_index(cqe),
      .status = (enum ibv_wc_status)urocedv_cqe_status(cqe),
      .opcode = urocedv_cqe_is_recv(cqe) ? IBV_WC_RECV : IBV_WC_SEND,
      .byte_len = urocedv_from_le32(cqe->byte_len),
  };
  wc.imm_data = urocedv_imm_from_desc(cqe->immediate);
  urocedv_store_release(&ring->doorbell->index, ++self->polled);
  return wc;
}

static bool exchange(struct endpoint* self, uint32_t number) {
  const uint8_t bytes[sizeof(__be32)] = {0x11, 0x22, 0x33, (uint8_t)number};
  __be32 imm_data;
  memcpy(&imm_data, bytes, sizeof imm_data);
  snprintf(self->outbox, MESSAGE_SIZE, "message %u", number);
  post_receive(self);
  post_send(self, imm_data);

  bool received = false;
  for (int completions = 0; completions < 2; ++completions) {
    const struct ibv_wc wc = poll_one(self);
    if (wc.status != IBV_WC_SUCCESS || wc.wr_id != number) return false;
    if (wc.opcode == IBV_WC_RECV) received = wc.byte_len == MESSAGE_SIZE && wc.imm_data == imm_data;
  }
  return received && strcmp(self->inbox, self->outbox) == 0;
}

int main(void) {
  struct endpoint self = {.context = NULL};
  set_up(&self);
  uint32_t done = 0;
  while (done < MESSAGES && exchange(&self, done)) ++done;
  printf("%u of %d messages arrived intact\n", done, MESSAGES);
  tear_down(&self);
  return done == MESSAGES ? EXIT_SUCCESS : EXIT_FAILURE;
}
