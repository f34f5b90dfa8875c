// What RC does when the other end is not ready, or not there.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Retry : public VerbsTest {
 protected:
  static constexpr Path kImpatient{.timeout = 8, .retries = 2};

  void expect_retries_to_run_out(const Qp& qp) {
    if (requester_turn()) {
      qp.run({IBV_WR_RDMA_WRITE, {source.whole()}, sink.remote()}, IBV_WC_RETRY_EXC_ERR);
      EXPECT_EQ(qp.state(), IBV_QPS_ERR);
    }
    if (responder_turn()) EXPECT_TRUE(sink.is_blank());
  }

  Buffer& source = make_source(64 * kKiB);
  Buffer& sink = make_sink(64 * kKiB);
};

TEST_F(Retry, LateReceive) {
  const Qp qp = connect();
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    for (const size_t size : {8, 5000, 65536}) {
      if (requester_turn()) qp.post({opcode, {source.part(0, size)}, sink.remote(), 1});
      if (requester_turn()) EXPECT_TRUE(qp.send_cq.is_empty());
      if (responder_turn()) {
        qp.receive(2, {sink.whole()});
        EXPECT_EQ(qp.recv_cq.expect(2).byte_len, size);
        EXPECT_TRUE(sink.holds_only(0, size));
        sink.clear();
      }
      if (requester_turn()) qp.send_cq.expect(1);
    }
  }
}

TEST_F(Retry, NothingOvertakesASendThatWaitsForAReceive) {
  for (const uint8_t retries : {0, 3}) {
    const Qp qp = connect({}, {.rnr_retries = retries});
    if (requester_turn()) {
      ok(qp.try_post({{.id = 1}, {IBV_WR_RDMA_WRITE, {source.whole()}, sink.remote(), 2}}));
      qp.send_cq.expect(1, IBV_WC_RNR_RETRY_EXC_ERR);
      qp.send_cq.expect(2, IBV_WC_WR_FLUSH_ERR);
    }
    if (responder_turn()) {
      EXPECT_TRUE(sink.is_blank());
      EXPECT_EQ(qp.state(), IBV_QPS_RTS);
    }
  }
}

TEST_F(Retry, RnrDelayLongerThanTheAckTimeout) {
  const Qp qp = connect({}, {.timeout = 15 /* 134 ms */, .rnr_retries = 1, .rnr_timer = 29});
  if (requester_turn()) {
    const uint64_t start = now_ns();
    qp.run({IBV_WR_SEND}, IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_GE(now_ns() - start, 240'000'000U);  // load can only lengthen the 245.76 ms
  }
}

TEST_F(Retry, ResponderStillInInit) {
  Path path = kImpatient;
  if (!settings.requester) path.state = IBV_QPS_INIT;
  expect_retries_to_run_out(connect({}, path));
}

TEST_F(Retry, ResponderInErrorOrReset) {
  for (const ibv_qp_state state : {IBV_QPS_ERR, IBV_QPS_RESET}) {
    const Qp qp = connect({}, kImpatient);
    if (responder_turn()) qp.move_to(state);
    expect_retries_to_run_out(qp);
  }
}

TEST_F(Retry, ResponderDestroyed) {
  const Qp qp = connect({}, kImpatient);
  if (responder_turn()) ok(destroy(qp.verbs));
  expect_retries_to_run_out(qp);
}

TEST_F(Retry, ResponderThatBecomesReadyLate) {
  const Qp qp =
      connect({}, {.timeout = 16, .state = settings.requester ? IBV_QPS_RTS : IBV_QPS_INIT});
  if (responder_turn()) qp.receive(2, {sink.whole()});
  if (requester_turn()) qp.post({IBV_WR_SEND, {source.whole()}, {}, 1});
  if (responder_turn()) {
    bring_up(qp);
    qp.recv_cq.expect(2);
    EXPECT_TRUE(sink.holds(0, sink.size));
  }
  if (requester_turn()) qp.send_cq.expect(1);
}

TEST_F(Retry, ResetAndConnectAgainAfterAnError) {
  Qp qp = connect({}, {.rnr_retries = 0});
  if (requester_turn()) qp.run({IBV_WR_SEND, {source.whole()}}, IBV_WC_RNR_RETRY_EXC_ERR);
  meet();
  qp.move_to(IBV_QPS_RESET);
  join(qp, {.psn = 0x654321});
  if (responder_turn()) qp.receive(2, {sink.whole()});
  if (requester_turn()) qp.run({IBV_WR_SEND, {source.part(9, 3000)}});
  if (responder_turn()) {
    qp.recv_cq.expect(2);
    EXPECT_TRUE(sink.holds_only(0, 3000, 9));
  }
}

}  // namespace
}  // namespace verbs_test
