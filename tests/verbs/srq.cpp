// Shared receive queues.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Srq : public VerbsTest {
 protected:
  ibv_srq_attr query(ibv_srq* of) {
    ibv_srq_attr attr{};
    ok(ibv_query_srq(of, &attr));
    return attr;
  }

  int modify(ibv_srq_attr attr, int mask) { return ibv_modify_srq(srq, &attr, mask); }

  void post_receives(uint64_t first, uint64_t count) {
    for (uint64_t id = first; id < first + count; ++id) qp.receive(id);
  }

  void consume(uint64_t first, uint64_t count) {
    for (uint64_t id = first; id < first + count; ++id) {
      if (requester_turn()) qp.run({IBV_WR_SEND});
      if (responder_turn()) qp.recv_cq.expect(id);
    }
  }

  ibv_srq* srq = make_srq(10);
  const Qp qp = connect({.srq = srq});
};

TEST_F(Srq, ServesSeveralQpsAtOnce) {
  constexpr size_t kSize = 50000;
  const Qp second = connect({.srq = srq, .recv_cq = qp.recv_cq});
  const Buffer& source = make_source(kSize + 8);
  const Buffer& sink = make_sink(8 * kSize);
  for (uint64_t id = 0; id < 8; ++id) qp.receive(id, {sink.part(id * kSize, kSize)});
  if (requester_turn()) {
    for (uint32_t i = 0; i < 8; ++i) {
      (i % 2 == 0 ? qp : second)
          .post({.opcode = IBV_WR_SEND_WITH_IMM,
                 .local = {source.part(i, kSize)},
                 .imm = htobe32(i)});
    }
    for (uint32_t i = 0; i < 8; ++i) (i % 2 == 0 ? qp : second).send_cq.expect(0);
  }
  if (!responder_turn()) return;
  uint32_t next[] = {0, 1};
  for (int i = 0; i < 8; ++i) {
    const ibv_wc wc = qp.recv_cq.next();
    ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
    uint32_t& expected = next[wc.qp_num == qp.verbs->qp_num ? 0 : 1];
    EXPECT_EQ(be32toh(wc.imm_data), expected);
    EXPECT_TRUE(sink.holds(wc.wr_id * kSize, kSize, expected));
    expected += 2;
  }
}

TEST_F(Srq, ServesUd) {
  const Qp ud = connect({.type = IBV_QPT_UD, .srq = srq});
  const Buffer& source = make_source(100);
  const Buffer& sink = make_sink(140);
  ud.receive(1, {sink.whole()});
  meet();
  ud.run(
      {.local = {source.whole()}, .ah = make_ah(other_gid), .target = ud.other_qpn, .qkey = kQkey});
  ud.recv_cq.expect(1);
  EXPECT_TRUE(sink.holds(40, 100));
}

TEST_F(Srq, EmptyOneMakesTheSenderWait) {
  if (requester_turn()) qp.post({.id = 1});
  if (responder_turn()) qp.receive(2);
  if (requester_turn()) qp.send_cq.expect(1);
  if (responder_turn()) qp.recv_cq.expect(2);
}

TEST_F(Srq, LimitGivenAtCreationIsIgnored) { EXPECT_EQ(query(make_srq(10, 5)).srq_limit, 0U); }

TEST_F(Srq, LimitFiresOnce) {
  post_receives(0, 10);
  ok(modify({.srq_limit = 7}, IBV_SRQ_LIMIT));
  EXPECT_EQ(query(srq).srq_limit, 7U);
  consume(0, 3);
  EXPECT_FALSE(has_event());
  consume(3, 1);
  if (responder_turn()) {
    expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
    EXPECT_EQ(query(srq).srq_limit, 0U);
  }
  consume(4, 3);
  EXPECT_FALSE(has_event());
}

TEST_F(Srq, ResizeKeepsReceivesAndReportsTheRealSize) {
  post_receives(0, 8);
  consume(0, 3);
  if (responder_turn()) {
    EXPECT_EQ(modify({.max_wr = 2}, IBV_SRQ_MAX_WR), EINVAL);
    ok(modify({.max_wr = 40}, IBV_SRQ_MAX_WR));
    const uint32_t size = query(srq).max_wr;
    EXPECT_GE(size, 40U);
    post_receives(8, size - 5);
    EXPECT_EQ(qp.try_receive(999), ENOMEM);
  }
  consume(3, 30);
}

TEST_F(Srq, QpInErrorLeavesTheReceivesToOthers) {
  const Qp doomed = connect({.srq = srq});
  post_receives(0, 2);
  doomed.move_to(IBV_QPS_ERR);
  if (!is_rxe()) expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, doomed.verbs);
  consume(0, 2);
  EXPECT_TRUE(doomed.recv_cq.is_empty());
}

TEST_F(Srq, Errors) {
  ibv_recv_wr wr{};
  ibv_recv_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_recv(qp.verbs, &wr, &bad), EINVAL);
  EXPECT_EQ(modify({.srq_limit = query(srq).max_wr + 1}, IBV_SRQ_LIMIT), EINVAL);
  EXPECT_EQ(modify({.max_wr = limits.max_srq_wr + 1U}, IBV_SRQ_MAX_WR), EINVAL);
  EXPECT_EQ(destroy(srq), EBUSY);
}

}  // namespace
}  // namespace verbs_test
