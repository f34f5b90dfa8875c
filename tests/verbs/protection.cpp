// Keys, bounds, rights and lengths on RC: the status at each end, and that nothing lands.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Protection : public VerbsTest {
 protected:
  static constexpr size_t kSize = 128 * kKiB;
  struct Access {
    ibv_wr_opcode opcode;
    size_t length;
    unsigned right;
  };
  // Small and large accesses take different paths within a host.
  static constexpr Access kAccesses[] = {
      {IBV_WR_RDMA_WRITE, 8, IBV_ACCESS_REMOTE_WRITE},
      {IBV_WR_RDMA_WRITE, 64 * kKiB, IBV_ACCESS_REMOTE_WRITE},
      {IBV_WR_RDMA_READ, 8, IBV_ACCESS_REMOTE_READ},
      {IBV_WR_RDMA_READ, 64 * kKiB, IBV_ACCESS_REMOTE_READ},
      {IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_ACCESS_REMOTE_ATOMIC},
      {IBV_WR_ATOMIC_CMP_AND_SWP, 8, IBV_ACCESS_REMOTE_ATOMIC},
  };

  Work work_for(const Access& access, Remote remote) const {
    return {.opcode = access.opcode,
            .local = {source.part(0, access.length)},
            .remote = remote,
            .id = 1,
            .compare_add = access.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 1U : 0U,
            .swap = 1};
  }

  // The request fails, the one behind it is flushed, and the QP is left in error.
  void expect_failure(const Qp& qp, const Work& work, ibv_wc_status status) {
    ok(qp.try_post({work, {IBV_WR_RDMA_WRITE, {source.part(0, 8)}, sink.remote(), 2}}));
    qp.send_cq.expect(work.id, status);
    qp.send_cq.expect(2, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(qp.state(), IBV_QPS_ERR);
  }

  void expect_refusal(const Work& work, ibv_wc_status status = IBV_WC_REM_ACCESS_ERR,
                      const Path& path = {}) {
    SCOPED_TRACE("opcode " + std::to_string(work.opcode) + " of " +
                 std::to_string(work.local[0].length) + " bytes");
    const Qp qp = connect({}, path);
    if (responder_turn()) qp.receive(7);
    if (requester_turn()) expect_failure(qp, work, status);
    if (responder_turn()) {
      EXPECT_TRUE(sink.is_blank());
      qp.recv_cq.expect(7, IBV_WC_WR_FLUSH_ERR);
      EXPECT_EQ(qp.state(), IBV_QPS_ERR);
      const bool denied = status == IBV_WC_REM_ACCESS_ERR;
      if (!is_rxe())
        expect_event(denied ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR, qp.verbs);
    }
  }

  void expect_local_error(const Work& work) {
    const Qp qp = connect();
    if (responder_turn()) qp.receive(7, {sink.whole()});
    if (requester_turn()) expect_failure(qp, work, IBV_WC_LOC_PROT_ERR);
    if (responder_turn()) EXPECT_TRUE(qp.recv_cq.is_empty());
  }

  void expect_bad_receive(ibv_sge part, size_t length, ibv_wc_status sender,
                          ibv_wc_status receiver) {
    const Qp qp = connect();
    if (responder_turn()) {
      qp.receive(7, {part});
      qp.receive(8, {sink.whole()});
    }
    if (requester_turn()) expect_failure(qp, {IBV_WR_SEND, {source.part(0, length)}}, sender);
    if (responder_turn()) {
      qp.recv_cq.expect(7, receiver);
      qp.recv_cq.expect(8, IBV_WC_WR_FLUSH_ERR);
    }
  }

  Remote share(const ibv_mr* mr) { return exchange({address_of(mr->addr), mr->rkey}); }

  ibv_mr* make_mr_of_another_pd() {
    ibv_pd* other = own(ibv_alloc_pd(context), ibv_dealloc_pd);
    return own(ibv_reg_mr(other, sink.data, kSize, kFullAccess), ibv_dereg_mr);
  }

  Buffer& source = make_source(kSize);
  Buffer& sink = make_sink(kSize);
};

TEST_F(Protection, WrongRemoteKey) {
  for (const Access& access : kAccesses) {
    expect_refusal(work_for(access, {sink.other.addr, sink.other.rkey ^ 1}));
  }
}

TEST_F(Protection, RemoteKeyOfAnotherPd) {
  const Remote foreign = share(make_mr_of_another_pd());
  for (const Access& access : kAccesses) expect_refusal(work_for(access, foreign));
}

TEST_F(Protection, RemoteKeyThatWasDeregistered) {
  for (const Access& access : kAccesses) {
    const ibv_mr* mr = make_mr(sink.data, kSize, kFullAccess);
    const Work work = work_for(access, share(mr));
    const Qp qp = connect();
    if (requester_turn()) qp.run(work);
    meet();
    ok(destroy(mr));
    sink.clear();
    if (requester_turn()) expect_failure(qp, work, IBV_WC_REM_ACCESS_ERR);
    if (responder_turn()) EXPECT_TRUE(sink.is_blank());
  }
}

TEST_F(Protection, OutsideTheRegion) {
  const Remote inner = share(make_mr(sink.data + 8, kSize - 17, kFullAccess));
  for (const Access& access : kAccesses) {
    expect_refusal(work_for(access, {inner.addr - 8, inner.rkey}));
    expect_refusal(work_for(access, {inner.addr + kSize - 16 - access.length, inner.rkey}));
  }
}

TEST_F(Protection, AddressThatWraps) {
  for (const Access& access : kAccesses) {
    expect_refusal(work_for(access, {UINT64_MAX - 7, sink.other.rkey}));
  }
}

TEST_F(Protection, RegionWithoutTheRight) {
  for (const Access& access : kAccesses) {
    expect_refusal(work_for(access, share(make_mr(sink.data, kSize, kFullAccess & ~access.right))));
  }
}

TEST_F(Protection, QpWithoutTheRight) {
  for (const Access& access : kAccesses) {
    const Qp qp = connect({}, {.access = kRemoteAccess & ~access.right});
    if (requester_turn()) {
      qp.post(work_for(access, sink.remote()));
      // Hardware differs on which of the two this is.
      const ibv_wc_status status = qp.send_cq.next().status;
      EXPECT_TRUE(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR) << status;
    }
    if (responder_turn()) EXPECT_TRUE(sink.is_blank());
  }
}

TEST_F(Protection, MisalignedAtomic) {
  expect_refusal(work_for({IBV_WR_ATOMIC_FETCH_AND_ADD, 8}, sink.remote(4)),
                 IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(Protection, BadLocalKeyOrRange) {
  const uint32_t foreign = make_mr_of_another_pd()->lkey;
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    for (const uint32_t length : {8, 65536}) {
      const ibv_sge wrong_key{address_of(source.data), length, source.mr->lkey ^ 1};
      const ibv_sge wrong_pd{address_of(sink.data), length, foreign};
      for (const ibv_sge& part : {wrong_key, wrong_pd, source.part(kSize - length + 1, length)}) {
        expect_local_error({opcode, {part}, sink.remote()});
      }
    }
  }
}

TEST_F(Protection, ResultIntoReadOnlyMemory) {
  const Buffer& read_only = make_sink(kSize, 0);
  for (const Access& access : kAccesses) {
    if (access.opcode == IBV_WR_RDMA_WRITE) continue;
    expect_local_error({access.opcode, {read_only.part(0, access.length)}, source.remote()});
    EXPECT_TRUE(read_only.is_blank());
  }
}

TEST_F(Protection, SendLongerThanTheReceive) {
  for (const size_t length : {9, 1025, 65536}) {
    expect_bad_receive(sink.part(0, length - 1), length, IBV_WC_REM_INV_REQ_ERR,
                       is_rxe() ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_LOC_LEN_ERR);
    EXPECT_TRUE(sink.is_blank(length - 1));
  }
}

TEST_F(Protection, ReceiveIntoForbiddenMemory) {
  const Buffer& read_only = make_sink(kSize, 0);
  const ibv_sge wrong_key{address_of(sink.data), kSize, sink.mr->lkey ^ 1};
  for (const size_t length : {8, 65536}) {
    for (const ibv_sge& part : {wrong_key, read_only.whole()}) {
      expect_bad_receive(part, length, IBV_WC_REM_OP_ERR,
                         is_rxe() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_PROT_ERR);
      EXPECT_TRUE(sink.is_blank() && read_only.is_blank());
    }
  }
}

TEST_F(Protection, EarlierRequestsCompleteAndAnUnsignalledFailureIsReported) {
  const Qp qp = connect();
  if (requester_turn()) {
    ok(qp.try_post({{IBV_WR_RDMA_WRITE, {source.part(0, 3000)}, sink.remote(), 1},
                    {IBV_WR_RDMA_WRITE, {source.part(0, 8)}, sink.remote(kSize), 2, 0}}));
    qp.send_cq.expect(1);
    qp.send_cq.expect(2, IBV_WC_REM_ACCESS_ERR);
  }
  if (responder_turn()) EXPECT_TRUE(sink.holds_only(0, 3000));
}

}  // namespace
}  // namespace verbs_test
