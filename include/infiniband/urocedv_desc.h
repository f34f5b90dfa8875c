/* SPDX-License-Identifier: BSD-2-Clause */
/* The device's descriptors: WQEs, CQEs and doorbell records. */
#ifndef INFINIBAND_UROCEDV_DESC_H
#define INFINIBAND_UROCEDV_DESC_H

#include <infiniband/urocedv_endian.h>

/* A free-running count of entries, alone on its cache line. */
struct urocedv_doorbell {
  urocedv_le32 index;
  uint8_t reserved[60];
};
UROCEDV_STATIC_ASSERT(sizeof(struct urocedv_doorbell) == 64);

/* Entry i is at entries + (i & (count - 1)) * stride. */
struct urocedv_ring {
  void* entries;
  struct urocedv_doorbell* doorbell; /* WQEs posted, or CQEs consumed; software writes it */
  uint32_t count;                    /* a power of two */
  uint32_t stride;                   /* in bytes */
};

static inline void* urocedv_ring_entry(const struct urocedv_ring* ring, uint32_t index) {
  return (uint8_t*)ring->entries + (uintptr_t)(index & (ring->count - 1)) * ring->stride;
}

enum urocedv_wqe_opcode {
  UROCEDV_WQE_WRITE = 0,
  UROCEDV_WQE_WRITE_IMM = 1,
  UROCEDV_WQE_SEND = 2,
  UROCEDV_WQE_SEND_IMM = 3,
  UROCEDV_WQE_READ = 4,
  UROCEDV_WQE_CMP_SWAP = 5,  /* an atomic segment, then one data segment */
  UROCEDV_WQE_FETCH_ADD = 6, /* likewise */
  UROCEDV_WQE_LOCAL_INV = 7,
  UROCEDV_WQE_BIND_MW = 8, /* one bind segment */
  UROCEDV_WQE_SEND_INV = 9,
  UROCEDV_WQE_FLUSH = 14,        /* no segment; `length` is the remote range's */
  UROCEDV_WQE_ATOMIC_WRITE = 15, /* eight inline bytes */
};

/* Data segments or inline bytes follow this header. */
struct urocedv_send_wqe {
  urocedv_le32 control;
  urocedv_le32 length;    /* of the whole message */
  urocedv_le32 immediate; /* immediate data, a key to invalidate, or a flush's fields */
  urocedv_le32 key;       /* R_Key; Q_Key on UD; for a bind, the window's current R_Key */
  urocedv_le64 remote_addr;
  urocedv_le32 target; /* destination QP number on UD; SRQ number on XRC */
  urocedv_le32 ah;     /* address handle number, on UD */
};
UROCEDV_STATIC_ASSERT(sizeof(struct urocedv_send_wqe) == 32);
UROCEDV_FIELD(urocedv_send_wqe, control, opcode, 7, 0)
UROCEDV_FIELD(urocedv_send_wqe, control, fence, 8, 8)
UROCEDV_FIELD(urocedv_send_wqe, control, signaled, 9, 9)
UROCEDV_FIELD(urocedv_send_wqe, control, solicited, 10, 10)
UROCEDV_FIELD(urocedv_send_wqe, control, is_inline, 11, 11)
UROCEDV_FIELD(urocedv_send_wqe, control, segments, 23, 16)
UROCEDV_FIELD(urocedv_send_wqe, immediate, flush_placement, 3, 0)
UROCEDV_FIELD(urocedv_send_wqe, immediate, flush_selectivity, 5, 4)

struct urocedv_data_seg {
  urocedv_le32 length;
  urocedv_le32 lkey;
  urocedv_le64 addr;
};
UROCEDV_STATIC_ASSERT(sizeof(struct urocedv_data_seg) == 16);

struct urocedv_atomic_seg {
  urocedv_le64 swap_add;
  urocedv_le64 compare;
};
UROCEDV_STATIC_ASSERT(sizeof(struct urocedv_atomic_seg) == 16);

struct urocedv_bind_seg {
  urocedv_le64 addr;
  urocedv_le64 length;
  urocedv_le32 mr_lkey;
  urocedv_le32 new_rkey;
  urocedv_le32 access; /* enum ibv_access_flags */
  urocedv_le32 reserved;
};
UROCEDV_STATIC_ASSERT(sizeof(struct urocedv_bind_seg) == 32);

/* Data segments follow this header. The CQE returns `tag` as its `index`. */
struct urocedv_recv_wqe {
  urocedv_le32 control;
  urocedv_le32 reserved[3];
};
UROCEDV_STATIC_ASSERT(sizeof(struct urocedv_recv_wqe) == 16);
UROCEDV_FIELD(urocedv_recv_wqe, control, segments, 7, 0)
UROCEDV_FIELD(urocedv_recv_wqe, control, tag, 31, 16)

enum urocedv_cqe_status {
  UROCEDV_CQE_SUCCESS = 0,
  UROCEDV_CQE_LOC_LEN_ERR = 1,
  UROCEDV_CQE_LOC_QP_OP_ERR = 2,
  UROCEDV_CQE_LOC_PROT_ERR = 4,
  UROCEDV_CQE_WR_FLUSH_ERR = 5,
  UROCEDV_CQE_MW_BIND_ERR = 6,
  UROCEDV_CQE_BAD_RESP_ERR = 7,
  UROCEDV_CQE_LOC_ACCESS_ERR = 8,
  UROCEDV_CQE_REM_INV_REQ_ERR = 9,
  UROCEDV_CQE_REM_ACCESS_ERR = 10,
  UROCEDV_CQE_REM_OP_ERR = 11,
  UROCEDV_CQE_RETRY_EXC_ERR = 12,
  UROCEDV_CQE_RNR_RETRY_EXC_ERR = 13,
};

/*
 * Entry i belongs to software once `owner` is 1 on even laps and 0 on odd laps:
 * owner == !(i & count). The device writes `control` last.
 */
struct urocedv_cqe {
  urocedv_le32 control;
  urocedv_le32 queue; /* the number that software gave the QP or SRQ that held the WQE */
  urocedv_le32 qpn;
  urocedv_le32 byte_len;
  urocedv_le32 immediate; /* immediate data, or the key that was invalidated */
  urocedv_le32 source;
  urocedv_le64 timestamp; /* CLOCK_MONOTONIC in ns, if the CQ asked for it */
};
UROCEDV_STATIC_ASSERT(sizeof(struct urocedv_cqe) == 32);
UROCEDV_FIELD(urocedv_cqe, control, owner, 0, 0)
UROCEDV_FIELD(urocedv_cqe, control, is_recv, 1, 1)
UROCEDV_FIELD(urocedv_cqe, control, has_grh, 2, 2)
UROCEDV_FIELD(urocedv_cqe, control, status, 7, 3)
/* The WQE's opcode; for a receive, the opcode that the sender posted. */
UROCEDV_FIELD(urocedv_cqe, control, opcode, 15, 8)
/* The low 16 bits of the send WQE's ring index, or the receive WQE's tag. */
UROCEDV_FIELD(urocedv_cqe, control, index, 31, 16)
UROCEDV_FIELD(urocedv_cqe, source, src_qp, 23, 0)
UROCEDV_FIELD(urocedv_cqe, source, is_ipv4, 24, 24)

#endif
