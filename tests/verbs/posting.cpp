// What the posting calls accept, refuse and flush.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Posting : public VerbsTest {
 protected:
  // Refused at post time or by an error completion, but never in silence.
  static void expect_error(const Qp& qp, const Work& work) {
    const int error = qp.try_post({work});
    EXPECT_GE(error, 0);
    if (error == 0) EXPECT_NE(qp.send_cq.next().status, IBV_WC_SUCCESS) << work.opcode;
  }

  Buffer& source = make_source(4 * kKiB);
  Buffer& sink = make_sink(4 * kKiB);
  const Work write{IBV_WR_RDMA_WRITE, {source.part(0, 8)}, sink.remote()};
};

TEST_F(Posting, OnlySignalledRequestsComplete) {
  const Qp qp = connect({.depth = 8});
  if (requester_turn()) {
    for (size_t i = 0; i < 100; ++i) {
      const unsigned flags = i % 5 == 4 ? IBV_SEND_SIGNALED : 0;
      qp.post({IBV_WR_RDMA_WRITE, {source.part(8 * i, 8)}, sink.remote(8 * i), i, flags});
      if (flags != 0) qp.send_cq.expect(i);
    }
    EXPECT_TRUE(qp.send_cq.is_empty());
  }
  if (responder_turn()) EXPECT_TRUE(sink.holds_only(0, 800));
}

TEST_F(Posting, SignalAllOverridesTheFlag) {
  const Qp qp = connect({.signal_all = true});
  qp.run({.opcode = IBV_WR_RDMA_WRITE, .id = UINT64_MAX - 1, .flags = 0});
}

TEST_F(Posting, ErrorStateFlushesWhatWaitsAndWhatFollows) {
  const Qp qp = connect();
  if (!requester_turn()) return;
  qp.receive(1);
  qp.receive(2);
  qp.post({.id = 3});
  qp.post({.id = 4, .flags = 0});
  qp.move_to(IBV_QPS_ERR);
  for (const uint64_t id : {1, 2}) qp.recv_cq.expect(id, IBV_WC_WR_FLUSH_ERR);
  for (const uint64_t id : {3, 4}) qp.send_cq.expect(id, IBV_WC_WR_FLUSH_ERR);
  qp.run({.id = 5}, IBV_WC_WR_FLUSH_ERR);
  qp.receive(6);
  EXPECT_EQ(qp.recv_cq.expect(6, IBV_WC_WR_FLUSH_ERR).qp_num, qp.verbs->qp_num);
}

TEST_F(Posting, SendBeforeRtsAndReceiveInReset) {
  Qp qp = make_qp();
  EXPECT_EQ(qp.try_receive(1), EINVAL);
  for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR}) {
    join(qp, {.state = state});
    EXPECT_EQ(qp.try_post({write}), EINVAL) << state;
  }
  join(qp);
  qp.run({.opcode = IBV_WR_RDMA_WRITE, .id = 9});
  meet();
  EXPECT_TRUE(sink.is_blank());
}

TEST_F(Posting, FullReceiveQueue) {
  const Qp qp = connect({.depth = 5});
  for (size_t i = 0; i < qp.cap.max_recv_wr; ++i) qp.receive(i);
  EXPECT_EQ(qp.try_receive(99), ENOMEM);
  meet();
  qp.run({IBV_WR_SEND});
  qp.recv_cq.expect(0);
  EXPECT_EQ(qp.try_receive(99), 0);
}

TEST_F(Posting, FullSendQueue) {
  const Qp qp = connect({.depth = 5});
  // As on hardware, only a polled completion frees slots.
  for (size_t i = 0; i < qp.cap.max_send_wr; ++i) qp.post(write);
  EXPECT_EQ(qp.try_post({write}), ENOMEM);
  qp.send_cq.expect(0);
  EXPECT_EQ(qp.try_post({write}), 0);
}

TEST_F(Posting, TooManySegments) {
  const Qp qp = connect();
  EXPECT_EQ(qp.try_post({{IBV_WR_SEND, {qp.cap.max_send_sge + 1, source.part(0, 1)}}}), EINVAL);
  EXPECT_EQ(qp.try_receive(1, {qp.cap.max_recv_sge + 1, sink.part(0, 1)}), EINVAL);
  qp.run(write);
}

TEST_F(Posting, TooMuchInlineData) {
  const Qp qp = connect();
  const size_t cap = qp.cap.max_inline_data;
  const std::vector<ibv_sge> too_much[] = {
      {source.part(0, cap + 1)},
      {source.part(0, cap), source.part(0, 1)},
      {source.part(0, 16), source.part(0, UINT32_MAX - 7)},
      {source.part(0, 1U << 31), source.part(0, 1U << 31)},
  };
  for (const auto& parts : too_much) {
    EXPECT_GT(qp.try_post({{IBV_WR_RDMA_WRITE, parts, sink.remote(), 1, kSignaledInline}}), 0);
  }
  qp.run({IBV_WR_RDMA_WRITE, {source.part(0, cap)}, sink.remote(), 2, kSignaledInline});
  meet();
  EXPECT_TRUE(sink.holds_only(0, cap));
}

TEST_F(Posting, MessageOverTwoGiB) {
  const unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND;
  const Buffer& large = make_buffer(1024 * kMiB, access);
  const ibv_sge gib = large.whole();
  expect_error(connect(), {IBV_WR_RDMA_WRITE, {gib, gib, large.part(0, 1)}, sink.remote()});
  expect_error(connect(), {IBV_WR_RDMA_WRITE, {gib, gib, gib, gib}, sink.remote()});
}

TEST_F(Posting, ListWithABadRequest) {
  const Qp qp = connect();
  const Work bad_work{IBV_WR_SEND, {qp.cap.max_send_sge + 1, source.part(0, 1)}};
  const Work later{IBV_WR_RDMA_WRITE, {source.part(0, 8)}, sink.remote(8), 3};
  size_t bad = 0;
  EXPECT_EQ(qp.try_post({write, bad_work, later}, &bad), EINVAL);
  // ibv_post_send stops at the bad request; ibv_wr_complete posts all or nothing.
  if (!qp.extended) {
    EXPECT_EQ(bad, 1U);
    qp.send_cq.expect(0);
  }
  qp.run({.opcode = IBV_WR_RDMA_WRITE, .id = 4});
  meet();
  EXPECT_TRUE(sink.holds_only(0, qp.extended ? 0 : 8));
}

TEST_F(Posting, AbortedBatch) {
  const Qp qp = connect({.more_operations = IBV_QP_EX_WITH_RDMA_WRITE});
  ibv_qp_ex* batch = ibv_qp_to_qp_ex(qp.verbs);
  ibv_wr_start(batch);
  batch->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_rdma_write(batch, sink.other.rkey, sink.other.addr);
  ibv_wr_set_sge(batch, source.mr->lkey, address_of(source.data), 8);
  ibv_wr_abort(batch);
  qp.run({.opcode = IBV_WR_RDMA_WRITE, .id = 1});
  meet();
  EXPECT_TRUE(sink.is_blank());
}

TEST_F(Posting, OpcodeThatTheDeviceOrTheQpLacks) {
  const std::pair<ibv_qp_type, ibv_wr_opcode> lacking[] = {
      {IBV_QPT_RC, IBV_WR_TSO},
      {IBV_QPT_RC, IBV_WR_DRIVER1},
      {IBV_QPT_RC, static_cast<ibv_wr_opcode>(13)},
      {IBV_QPT_UC, IBV_WR_RDMA_READ},
      {IBV_QPT_UC, IBV_WR_ATOMIC_FETCH_AND_ADD},
      {IBV_QPT_UD, IBV_WR_RDMA_WRITE},
      {IBV_QPT_UD, IBV_WR_RDMA_READ},
  };
  ibv_ah* ah = make_ah(other_gid);
  for (const auto& [type, opcode] : lacking) {
    Qp qp = connect({.type = type});
    qp.extended = false;  // the other API refuses these when the QP is made
    expect_error(qp, {.opcode = opcode, .local = write.local, .remote = write.remote, .ah = ah});
  }
}

TEST_F(Posting, InlineReadAndShortAtomic) {
  expect_error(connect(), {IBV_WR_ATOMIC_FETCH_AND_ADD, {sink.part(0, 4)}, source.remote()});
  Qp qp = connect();
  qp.extended = false;
  expect_error(qp, {IBV_WR_RDMA_READ, {sink.part(0, 8)}, source.remote(), 0, kSignaledInline});
}

}  // namespace
}  // namespace verbs_test
