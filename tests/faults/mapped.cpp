// Lone reads and writes of memory from urocedv_alloc_buf, which the requester does by itself.
#include <algorithm>

#include "tests/faults/support.h"

namespace verbs_test {
namespace {

class Mapped : public VerbsTest {
 protected:
  static constexpr size_t kSize = 64 * kKiB;

  // Direct copies begin after a first exchange.
  Qp warm_up(const Path& path = {}) {
    const Qp qp = connect({}, path);
    qp.receive(1);
    if (requester_turn()) qp.run({IBV_WR_SEND});
    return qp;
  }
  bool is_untouched() const {
    const auto* bytes = static_cast<const uint8_t*>(region->addr);
    return std::all_of(bytes, bytes + kSize, [](uint8_t byte) { return byte == 0; });
  }

  const ibv_mr* region = make_region(*this, kSize, true);
  const Remote start = exchange({address_of(region->addr), region->rkey});
  Buffer& source = make_source(kSize);
  Buffer& sink = make_sink(kSize);
};

TEST_F(Mapped, WhatIsWrittenIsReadBack) {
  const Qp qp = warm_up();
  for (size_t length = 1; settings.requester && length < kSize; length += 1 + length / 8) {
    const Remote end{start.addr + kSize - length, start.rkey};
    qp.run({IBV_WR_RDMA_WRITE, {source.part(0, length)}, end});
    qp.run({IBV_WR_RDMA_READ, {sink.part(1, length)}, end});
    ASSERT_EQ(std::memcmp(sink.data + 1, source.data, length), 0) << length;
    ASSERT_TRUE(sink.is_blank(0, 1) && sink.is_blank(1 + length)) << length;
  }
  if (responder_turn()) EXPECT_FALSE(is_untouched());
}

TEST_F(Mapped, EachCheckStillApplies) {
  const Buffer& fixed = make_sink(kKiB, 0);
  const ibv_sge word = source.part(0, 8);
  const auto expect_refusal = [&](const Work& work, ibv_wc_status status, const Path& path = {}) {
    const Qp qp = warm_up(path);
    if (settings.requester) qp.run(work, status);
    meet();
    EXPECT_TRUE(is_untouched() && fixed.is_blank());
  };
  expect_refusal({IBV_WR_RDMA_WRITE, {word}, {start.addr + kSize - 7, start.rkey}},
                 IBV_WC_REM_ACCESS_ERR);
  expect_refusal({IBV_WR_RDMA_WRITE, {word}, {start.addr, start.rkey ^ 1}}, IBV_WC_REM_ACCESS_ERR);
  expect_refusal({IBV_WR_RDMA_WRITE, {word}, start}, IBV_WC_REM_INV_REQ_ERR,
                 {.access = IBV_ACCESS_REMOTE_READ});
  expect_refusal({IBV_WR_RDMA_WRITE, {source.part(kSize - 7, 8)}, start}, IBV_WC_LOC_PROT_ERR);
  expect_refusal({IBV_WR_RDMA_READ, {fixed.part(0, 8)}, start}, IBV_WC_LOC_PROT_ERR);
}

}  // namespace
}  // namespace verbs_test
