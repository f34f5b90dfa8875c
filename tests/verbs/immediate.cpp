// Immediate data. Only a run against another driver shows a swap that both ends have missed.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Immediate : public VerbsTest {
 protected:
  void check(ibv_qp_type type, ibv_wr_opcode opcode, ibv_wc_opcode arrives_as) {
    const Qp qp = connect({.type = type});
    const Buffer& source = make_source(64 * kKiB);
    Buffer& sink = make_sink(64 * kKiB);
    for (const size_t size : {0, 5, 1024, 1025, 40000}) {
      Work work{.opcode = opcode, .remote = sink.remote(), .imm = kImm};
      if (size > 0) work.local = {source.part(0, size)};
      if (size == 5) work.flags = kSignaledInline;
      // A write takes a receive, but none of its memory.
      if (responder_turn()) {
        qp.receive(size, {opcode == IBV_WR_SEND_WITH_IMM ? sink.whole() : source.part(0, 1)});
      }
      if (requester_turn()) qp.run(work);
      if (responder_turn()) {
        const ibv_wc wc = qp.recv_cq.expect(size);
        EXPECT_TRUE(carries_imm(wc)) << "immediate data " << std::hex << be32toh(wc.imm_data);
        EXPECT_EQ(wc.opcode, arrives_as);
        EXPECT_EQ(wc.byte_len, size);
        EXPECT_TRUE(sink.holds_only(0, size));
        sink.clear();
      }
    }
  }
};

TEST_F(Immediate, RcSend) { check(IBV_QPT_RC, IBV_WR_SEND_WITH_IMM, IBV_WC_RECV); }

TEST_F(Immediate, RcWrite) {
  check(IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RECV_RDMA_WITH_IMM);
}

TEST_F(Immediate, UcSend) { check(IBV_QPT_UC, IBV_WR_SEND_WITH_IMM, IBV_WC_RECV); }

TEST_F(Immediate, UcWrite) {
  check(IBV_QPT_UC, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RECV_RDMA_WITH_IMM);
}

}  // namespace
}  // namespace verbs_test
