// Memory windows, and invalidation. The responder binds; the requester uses the key.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Window : public VerbsTest {
 protected:
  static constexpr size_t kStart = 4096;
  static constexpr size_t kLength = 64 * kKiB;

  ibv_mw* make_window(ibv_mw_type type) { return own(ibv_alloc_mw(pd, type), ibv_dealloc_mw); }

  ibv_mw_bind_info range(unsigned access = IBV_ACCESS_REMOTE_WRITE) const {
    return {sink.mr, address_of(sink.data + kStart), kLength, access};
  }

  static Work bind_work(ibv_mw* window, const ibv_mw_bind_info& info) {
    return {.opcode = IBV_WR_BIND_MW,
            .key = ibv_inc_rkey(window->rkey),
            .window = window,
            .bind = info};
  }

  // Returns the start of the window, as the requester names it.
  Remote bind(const Qp& on, ibv_mw* window, const ibv_mw_bind_info& info) {
    if (responder_turn()) {
      if (window->type == IBV_MW_TYPE_1) {
        ibv_mw_bind request{.wr_id = 5, .send_flags = IBV_SEND_SIGNALED, .bind_info = info};
        ok(ibv_bind_mw(on.verbs, window, &request));
        EXPECT_EQ(on.send_cq.expect(5).opcode, IBV_WC_BIND_MW);
      } else {
        const Work work = bind_work(window, info);
        on.run(work);
        window->rkey = work.key;
      }
    }
    return {sink.other.addr + kStart, from_responder(window->rkey)};
  }

  void expect_open(const Qp& on, Remote remote) {
    if (requester_turn()) on.run({IBV_WR_RDMA_WRITE, {source.whole()}, remote});
    if (responder_turn()) {
      EXPECT_TRUE(sink.holds_only(kStart, kLength));
      sink.clear();
    }
  }

  void expect_shut(const Qp& on, Remote remote, ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) {
    if (requester_turn()) on.run({opcode, {source.whole()}, remote}, IBV_WC_REM_ACCESS_ERR);
    if (responder_turn()) EXPECT_TRUE(sink.is_blank());
  }

  Buffer& source = make_source(kLength);
  // The region itself gives no remote right.
  Buffer& sink = make_sink(2 * kLength, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  const Qp qp = connect();
};

TEST_F(Window, GivesOnlyItsRangeAndRights) {
  for (const ibv_mw_type type : {IBV_MW_TYPE_1, IBV_MW_TYPE_2}) {
    for (const int shift : {-1, 0, 1}) {
      const Qp on = connect();
      const Remote remote = bind(on, make_window(type), range());
      expect_open(on, remote);
      expect_shut(on, {remote.addr + shift, remote.rkey},
                  shift == 0 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
    }
  }
}

TEST_F(Window, ReadAndAtomic) {
  const Remote remote = bind(qp, make_window(IBV_MW_TYPE_2), range(kRemoteAccess));
  const Buffer& fetched = make_sink(kLength);
  if (responder_turn()) sink.fill();
  if (requester_turn()) {
    qp.run({IBV_WR_RDMA_READ, {fetched.whole()}, remote});
    EXPECT_TRUE(fetched.holds(0, kLength, kStart));
    qp.run({.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .local = {fetched.part(8, 8)}, .remote = remote});
    qp.run({.opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
            .local = {fetched.part(0, 8)},
            .remote = remote,
            .compare_add = fetched.word(1),
            .swap = 42});
  }
  if (responder_turn()) EXPECT_EQ(sink.word(kStart / 8), 42U);
}

TEST_F(Window, TypeOneServesAnyQpUntilItIsBoundAgain) {
  ibv_mw* window = make_window(IBV_MW_TYPE_1);
  const Remote first = bind(qp, window, range());
  expect_open(connect(), first);
  expect_open(qp, bind(qp, window, range()));
  expect_shut(connect(), first);
  ibv_mw_bind_info nothing = range();
  nothing.length = 0;
  expect_shut(qp, bind(qp, window, nothing));
}

TEST_F(Window, TypeTwoServesOnlyItsQp) {
  const Qp other = connect();
  expect_shut(other, bind(qp, make_window(IBV_MW_TYPE_2), range()));
}

TEST_F(Window, ZeroBased) {
  const auto info = range(IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED);
  expect_open(qp, {0, bind(qp, make_window(IBV_MW_TYPE_2), info).rkey});
}

TEST_F(Window, LocalInvalidateThenBindAgain) {
  ibv_mw* window = make_window(IBV_MW_TYPE_2);
  Remote remote;
  for (int round = 0; round < 2; ++round) {
    remote = bind(qp, window, range());
    expect_open(qp, remote);
    if (responder_turn()) qp.run({.opcode = IBV_WR_LOCAL_INV, .key = remote.rkey});
  }
  expect_shut(qp, remote);
}

TEST_F(Window, SendWithInvalidateReportsItsKeyInHostOrder) {
  const Remote remote = bind(qp, make_window(IBV_MW_TYPE_2), range());
  const Buffer& inbox = make_sink(3000);
  expect_open(qp, remote);
  if (responder_turn()) qp.receive(1, {inbox.whole()});
  if (requester_turn()) {
    qp.run({.opcode = IBV_WR_SEND_WITH_INV, .local = {source.part(0, 3000)}, .key = remote.rkey});
  }
  if (responder_turn()) {
    const ibv_wc wc = qp.recv_cq.expect(1);
    // rxe passes on the kernel's value for this flag, which is another bit.
    if (!is_rxe()) EXPECT_EQ(wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_IMM), IBV_WC_WITH_INV);
    EXPECT_EQ(wc.invalidated_rkey, remote.rkey);
    EXPECT_TRUE(inbox.holds(0, 3000));
  }
  expect_shut(qp, remote);
}

TEST_F(Window, TypeOneCannotBeInvalidated) {
  const Remote remote = bind(qp, make_window(IBV_MW_TYPE_1), range());
  const Qp other = connect();
  if (responder_turn()) other.receive(1);
  if (requester_turn()) {
    other.post({.opcode = IBV_WR_SEND_WITH_INV, .key = remote.rkey});
    EXPECT_NE(other.send_cq.next().status, IBV_WC_SUCCESS);
  }
  expect_open(qp, remote);
}

TEST_F(Window, DeallocatingShutsItAndFreesItsRegion) {
  ibv_mw* window = make_window(IBV_MW_TYPE_1);
  const Remote remote = bind(qp, window, range());
  if (responder_turn()) {
    EXPECT_EQ(destroy(sink.mr), is_rxe() ? EINVAL : EBUSY);
    ok(destroy(window));
    ok(destroy(sink.mr));
  }
  expect_shut(qp, remote);
}

TEST_F(Window, BadBinds) {
  ibv_mw_bind_info past_the_end = range();
  past_the_end.length = sink.size;
  const ibv_mw_bind_info not_bindable{source.mr, address_of(source.data), 8,
                                      IBV_ACCESS_REMOTE_READ};
  const ibv_mw_bind_info not_writable{make_mr(source.data, 8, IBV_ACCESS_MW_BIND),
                                      address_of(source.data), 8, IBV_ACCESS_REMOTE_WRITE};
  for (const ibv_mw_bind_info& info : {past_the_end, not_bindable, not_writable}) {
    connect().run(bind_work(make_window(IBV_MW_TYPE_2), info), IBV_WC_MW_BIND_ERR);
  }
  ibv_mw* bound = make_window(IBV_MW_TYPE_2);
  qp.run(bind_work(bound, range()));
  qp.run(bind_work(bound, range()), IBV_WC_MW_BIND_ERR);
}

}  // namespace
}  // namespace verbs_test
