/* SPDX-License-Identifier: BSD-2-Clause */
/* Direct verbs: post and poll on a uroce device by hand. See urocedv(7). Link with -luroce. */
#ifndef INFINIBAND_UROCEDV_H
#define INFINIBAND_UROCEDV_H

#include <infiniband/urocedv_desc.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UROCEDV_EXPORT __attribute__((visibility("default")))

/* What a parent domain's allocator is asked for. */
enum urocedv_resource {
  UROCEDV_RESOURCE_SEND_QUEUE = 1,
  UROCEDV_RESOURCE_RECV_QUEUE = 2,
  UROCEDV_RESOURCE_SRQ = 3,
  UROCEDV_RESOURCE_CQ = 4,
};

/* A ring that the QP lacks is all zeros. */
struct urocedv_qp {
  struct urocedv_ring send;
  struct urocedv_ring recv;
  uint32_t queue; /* as its CQEs name it */
};

struct urocedv_cq {
  struct urocedv_ring ring;
};

struct urocedv_srq {
  struct urocedv_ring ring;
  uint32_t queue; /* as its CQEs name it */
};

struct urocedv_ah {
  uint32_t number; /* for a send WQE's `ah` */
};

UROCEDV_EXPORT bool urocedv_is_supported(struct ibv_device* device);

/* Each returns 0 or an errno. `size` is sizeof(*attr). */
UROCEDV_EXPORT int urocedv_query_qp(struct ibv_qp* qp, struct urocedv_qp* attr, size_t size);
UROCEDV_EXPORT int urocedv_query_cq(struct ibv_cq* cq, struct urocedv_cq* attr, size_t size);
UROCEDV_EXPORT int urocedv_query_srq(struct ibv_srq* srq, struct urocedv_srq* attr, size_t size);
UROCEDV_EXPORT int urocedv_query_ah(struct ibv_ah* ah, struct urocedv_ah* attr, size_t size);

/* Tells the device that the QP's send doorbell record has moved. */
UROCEDV_EXPORT void urocedv_ring_qp(struct ibv_qp* qp);
/* Lends the calling thread to the device. Call it on finding the CQ empty. */
UROCEDV_EXPORT void urocedv_progress_cq(struct ibv_cq* cq);

/* Zeroed, page-aligned memory that peers on this host map directly once it is registered. */
UROCEDV_EXPORT void* urocedv_alloc_buf(struct ibv_context* context, size_t length);
UROCEDV_EXPORT int urocedv_free_buf(struct ibv_context* context, void* buffer);

/* The CQE at `index`, or NULL if the device has yet to write it. */
static inline const struct urocedv_cqe* urocedv_peek_cqe(const struct urocedv_ring* ring,
                                                         uint32_t index) {
  const struct urocedv_cqe* cqe = (const struct urocedv_cqe*)urocedv_ring_entry(ring, index);
  const bool owner = urocedv_cqe_owner_of(urocedv_load_acquire(&cqe->control)) != 0;
  return owner == ((index & ring->count) == 0) ? cqe : NULL;
}

#ifdef __cplusplus
}
#endif

#endif
