// What a connected QP does in each state, and the events that go with them.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

using States = VerbsTest;

TEST_F(States, QueryReturnsWhatWasSet) {
  const Qp qp = connect({}, {IBV_MTU_512, 0x7abcdef1, 17, 5, 4, 9, 2, IBV_ACCESS_REMOTE_READ});
  const ibv_qp_attr attr = qp.query();
  EXPECT_EQ(std::tuple(attr.qp_state, attr.path_mtu, attr.sq_psn, attr.rq_psn, attr.dest_qp_num),
            std::tuple(IBV_QPS_RTS, IBV_MTU_512, 0xbcdef1U, 0xbcdef1U, qp.other_qpn));
  EXPECT_EQ((std::vector<unsigned>{attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer,
                                   attr.max_rd_atomic, attr.qp_access_flags}),
            (std::vector<unsigned>{17, 5, 4, 9, 2, IBV_ACCESS_REMOTE_READ}));
  EXPECT_EQ(std::memcmp(attr.ah_attr.grh.dgid.raw, other_gid.raw, sizeof other_gid.raw), 0);
  EXPECT_EQ(attr.cap.max_send_wr, qp.cap.max_send_wr);
}

TEST_F(States, ResetDropsWorkAndItsCompletions) {
  Qp qp = connect();
  qp.receive(1);
  qp.move_to(IBV_QPS_ERR);
  qp.post({.id = 2});
  qp.move_to(IBV_QPS_RESET);
  join(qp, {.psn = 77});
  qp.receive(3);
  qp.run({.id = 4});
  qp.recv_cq.expect(3);
}

TEST_F(States, FirstPacketInRtrEstablishes) {
  const Qp qp = connect({}, {.state = settings.requester ? IBV_QPS_RTS : IBV_QPS_RTR});
  const Buffer& sink = make_sink(64 * kKiB);
  if (requester_turn()) {
    for (int i = 0; i < 2; ++i) qp.run({IBV_WR_RDMA_WRITE, {sink.whole()}, sink.remote()});
  }
  if (responder_turn() && !is_rxe()) {
    expect_event(IBV_EVENT_COMM_EST, qp.verbs);
    EXPECT_FALSE(has_event());
  }
}

TEST_F(States, SqdDrainsThenHoldsNewRequests) {
  const Qp qp = connect();
  const Buffer& source = make_source(kKiB);
  const Buffer& sink = make_sink(kKiB);
  if (requester_turn()) {
    qp.post({.id = 1});  // it cannot finish until there is a receive
    ok(qp.try_modify({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                     IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    qp.post({IBV_WR_RDMA_WRITE, {source.whole()}, sink.remote(), 2});
    qp.receive(3);
  }
  if (responder_turn()) qp.receive(4);
  if (requester_turn()) {
    expect_event(IBV_EVENT_SQ_DRAINED, qp.verbs);
    EXPECT_EQ(qp.state(), IBV_QPS_SQD);
    EXPECT_EQ(qp.query().sq_draining, 0);
  }
  if (responder_turn()) {
    qp.run({IBV_WR_SEND});  // the receive queue still works
    EXPECT_TRUE(sink.is_blank());
  }
  if (requester_turn()) {
    qp.recv_cq.expect(3);
    qp.move_to(IBV_QPS_RTS);
    qp.send_cq.expect(1);
    qp.send_cq.expect(2);
  }
  if (responder_turn()) EXPECT_TRUE(sink.holds(0, sink.size));
}

TEST_F(States, EventsOfADestroyedObjectArePurged) {
  const Qp qp = connect({.srq = make_srq(4)});
  qp.move_to(IBV_QPS_ERR);
  await([&] { return has_event(); });
  ok(destroy(qp.verbs));
  EXPECT_FALSE(has_event());
}

}  // namespace
}  // namespace verbs_test
