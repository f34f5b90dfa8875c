// A send request, which can be posted through either API.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "tests/verbs/support/buffer.h"

namespace verbs_test {

// Flush came after rdma-core 44; these are its values in the later headers.
constexpr auto kWrFlush = static_cast<ibv_wr_opcode>(14);
constexpr auto kWcFlush = static_cast<ibv_wc_opcode>(8);
constexpr uint64_t kWithFlush = 1 << 11;
constexpr unsigned kAccessFlushGlobal = 1 << 8;

struct Work {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::vector<ibv_sge> local;
  Remote remote;
  uint64_t id = 0;
  unsigned flags = IBV_SEND_SIGNALED;
  __be32 imm = 0;
  uint32_t key = 0;  // to invalidate, or to bind
  uint64_t compare_add = 0;
  uint64_t swap = 0;  // also an atomic write's value
  uint32_t flush_length = 0;
  ibv_ah* ah = nullptr;
  uint32_t target = 0;  // a QP number on UD; an SRQ number on XRC
  uint32_t qkey = 0;
  ibv_mw* window = nullptr;
  ibv_mw_bind_info bind{};
};

// These return 0 or an errno. ibv_post_send's `bad_wr` comes back as an index.
int post_classic(ibv_qp* qp, const std::vector<Work>& list, size_t* bad);
int post_extended(ibv_qp* qp, const std::vector<Work>& list);

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode);

}  // namespace verbs_test
