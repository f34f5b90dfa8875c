// Requests that are on their way when a key or a QP goes.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class InFlight : public VerbsTest {
 protected:
  static constexpr size_t kPiece = 64 * kKiB;  // long enough to be lent, within a host
  Buffer& source = make_source(8 * kPiece);
  Buffer& sink = make_sink(8 * kPiece);
};

TEST_F(InFlight, ReadThatThePeerDropsIsNotTakenForUnread) {
  const Qp qp = connect({}, {.timeout = 13, .retries = 2});
  if (responder_turn()) ok(destroy(qp.verbs));
  if (requester_turn()) {
    const uint64_t start = now_ns();
    qp.run({IBV_WR_RDMA_READ, {sink.part(0, 8)}, source.remote()}, IBV_WC_RETRY_EXC_ERR);
    // It takes 0.1 s. A peer that has yet to read a request is given 20 s.
    EXPECT_LT(now_ns() - start, 19'000'000'000U);
  }
}

TEST_F(InFlight, WriteOutlivesAnotherRegionOnTheSameMemory) {
  const Qp qp = connect({}, {.timeout = 25 /* 137 s */});
  for (int round = 0; round < 3; ++round) {
    if (responder_turn()) qp.receive(1);
    if (requester_turn()) {
      const ibv_mr* twin = make_mr(source.data, source.size, 0);
      qp.run({IBV_WR_SEND});
      // It finds no receive, and so keeps the write from being read.
      qp.post({.id = 2});
      qp.post({IBV_WR_RDMA_WRITE, {source.whole()}, sink.remote(), 3});
      ok(destroy(twin));
    }
    if (responder_turn()) {
      qp.receive(2);
      for (const uint64_t id : {1, 2}) qp.recv_cq.expect(id);
    } else {
      for (const uint64_t id : {2, 3}) qp.send_cq.expect(id);
    }
    if (responder_turn()) EXPECT_TRUE(sink.holds(0, sink.size));
    sink.clear();
  }
}

TEST_F(InFlight, ReadSucceedsAheadOfARefusedRequest) {
  for (int round = 0; round < 5; ++round) {
    const Qp qp = connect();
    if (!requester_turn()) continue;
    ok(qp.try_post({{IBV_WR_RDMA_READ, {sink.part(0, kPiece)}, source.remote(), 1},
                    {IBV_WR_RDMA_READ, {sink.part(0, 8)}, source.remote(source.size), 2}}));
    qp.send_cq.expect(1);
    qp.send_cq.expect(2, IBV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(sink.holds_only(0, kPiece));
    sink.clear();
  }
}

}  // namespace
}  // namespace verbs_test
