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

}  // namespace
}  // namespace verbs_test
