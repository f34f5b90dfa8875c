// What follows a long exchange of small messages, by which time uroce is on its short paths.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Busy : public VerbsTest {
 protected:
  static constexpr uint64_t kLast = 7;

  // Both ends go on polling afterwards. The responder is left with one receive, of `part`.
  Qp warm_up(ibv_sge part, const Path& path = {}) {
    constexpr int kRounds = 1500;
    const Qp qp = connect({}, path);
    const Work ping{IBV_WR_SEND, {source.part(0, 8)}};
    Work unsignalled = ping;
    unsignalled.flags = 0;
    qp.receive(0, {scratch.whole()});
    meet();
    for (int round = 1; round <= kRounds; ++round) {
      if (settings.requester) qp.run(ping);
      qp.recv_cq.expect(0);
      if (round < kRounds) qp.receive(0, {scratch.whole()});
      if (round == kRounds) qp.receive(kLast, {part});
      if (!settings.requester && round < kRounds) qp.run(ping);
    }
    // An error that follows may overtake this one's ACK.
    if (!settings.requester) qp.post(unsignalled);
    return qp;
  }

  void expect_statuses(const Qp& qp, const Work& work, ibv_wc_status sender,
                       ibv_wc_status receiver) {
    settings.requester ? qp.run(work, sender) : qp.recv_cq.expect(kLast, receiver);
    meet();
  }

  Buffer& source = make_source(kKiB);
  Buffer& scratch = make_sink(kKiB);
  Buffer& sink = make_sink(kKiB);
};

TEST_F(Busy, MessagesOfEachShortLengthArriveWhole) {
  const Qp qp = warm_up(sink.whole());
  for (size_t length = 1; length <= kKiB; length += length < 300 ? 1 : 181) {
    const bool is_write = length % 3 == 0;
    Work work{is_write ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM,
              {source.part(0, length)},
              sink.remote()};
    work.imm = kImm;
    if (settings.requester) qp.run(work);
    const ibv_wc wc = qp.recv_cq.expect(kLast);
    if (!settings.requester) {
      EXPECT_TRUE(carries_imm(wc) && wc.byte_len == length && sink.holds_only(0, length)) << length;
    }
    sink.clear();
    qp.receive(kLast, {sink.whole()});
    if (!settings.requester) qp.run({IBV_WR_SEND, {source.part(0, 8)}});
  }
}

// The requester reads the other end's source, and sends it back.
TEST_F(Busy, FencedSendWaitsForTheReadBeforeIt) {
  const Qp qp = warm_up(sink.whole());
  if (settings.requester) {
    const Work read{IBV_WR_RDMA_READ, {sink.part(0, 8)}, source.remote(), 0, 0};
    qp.post({IBV_WR_RDMA_WRITE, {source.part(0, 8)}, scratch.remote(), 0, 0});
    qp.post(read);
    qp.run({IBV_WR_SEND, {sink.part(0, 8)}, {}, 0, IBV_SEND_SIGNALED | IBV_SEND_FENCE});
  } else {
    qp.recv_cq.expect(kLast);
    EXPECT_EQ(sink.word(0), source.word(0));
  }
}

TEST_F(Busy, SendLongerThanTheReceive) {
  expect_statuses(warm_up(sink.part(0, 7)), {IBV_WR_SEND, {source.part(0, 8)}},
                  IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR);
  EXPECT_TRUE(sink.is_blank());
}

TEST_F(Busy, ReceiveWithABadKey) {
  ibv_sge part = sink.whole();
  part.lkey ^= 1;
  expect_statuses(warm_up(part), {IBV_WR_SEND, {source.part(0, 8)}}, IBV_WC_REM_OP_ERR,
                  IBV_WC_LOC_PROT_ERR);
  EXPECT_TRUE(sink.is_blank());
}

TEST_F(Busy, WritePastTheEnd) {
  expect_statuses(warm_up(sink.whole()),
                  {IBV_WR_RDMA_WRITE, {source.part(0, 8)}, sink.remote(sink.size - 7)},
                  IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(sink.is_blank());
}

TEST_F(Busy, WriteThatTheQpForbids) {
  expect_statuses(warm_up(sink.whole(), {.access = IBV_ACCESS_REMOTE_READ}),
                  {IBV_WR_RDMA_WRITE, {source.part(0, 8)}, sink.remote()}, IBV_WC_REM_INV_REQ_ERR,
                  IBV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(sink.is_blank());
}

TEST_F(Busy, SendFromPastTheEnd) {
  const Qp qp = warm_up(sink.whole());
  if (settings.requester) qp.run({IBV_WR_SEND, {source.part(kKiB - 7, 8)}}, IBV_WC_LOC_PROT_ERR);
  if (responder_turn()) EXPECT_TRUE(qp.recv_cq.is_empty());
}

TEST_F(Busy, GatherListWithABadKeyInTheMiddle) {
  const Qp qp = warm_up(sink.whole());
  Work work{IBV_WR_SEND, {source.part(0, 5), source.part(5, 20), source.part(25, 9)}};
  work.local[1].lkey ^= 1;
  if (settings.requester) qp.run(work, IBV_WC_LOC_PROT_ERR);
  if (responder_turn()) EXPECT_TRUE(qp.recv_cq.is_empty() && sink.is_blank());
}

TEST_F(Busy, ReadsOfEachShortLengthInOneLongList) {
  const Qp qp = warm_up(sink.whole(), {.rd_atomic = 2});
  std::vector<Work> reads;
  size_t total = 0;
  for (size_t length = 1; length <= 44; total += length++)
    reads.push_back({IBV_WR_RDMA_READ, {sink.part(total, length)}, source.remote(total), length});
  if (settings.requester) {
    ok(qp.try_post(reads));
    for (const Work& read : reads) qp.send_cq.expect(read.id);
    EXPECT_TRUE(sink.holds_only(0, total));
  }
  expect_statuses(qp, {IBV_WR_SEND}, IBV_WC_SUCCESS, IBV_WC_SUCCESS);
}

TEST_F(Busy, ReadIntoMemoryThatIsNotWritable) {
  const Buffer& fixed = make_sink(kKiB, 0);
  const Qp qp = warm_up(sink.whole());
  if (settings.requester)
    qp.run({IBV_WR_RDMA_READ, {fixed.part(0, 8)}, source.remote()}, IBV_WC_LOC_PROT_ERR);
  EXPECT_TRUE(fixed.is_blank());
}

// Each end watches its memory and polls only for its own write, so on the wire the ACKs come to
// wait for the replies. The last write gets none.
TEST_F(Busy, PingPongOfWritesThatEndsUnanswered) {
  constexpr uint64_t kRounds = 300;
  const Qp qp = connect();
  for (uint64_t round = 1; round <= kRounds; ++round) {
    const auto has_come = [&] { return sink.word(0) == round; };
    if (!settings.requester) await(has_come);
    if (!settings.requester && round == kRounds) break;
    scratch.word(0) = round;
    qp.run({IBV_WR_RDMA_WRITE, {scratch.part(0, 8)}, sink.remote()});
    if (settings.requester && round < kRounds) await(has_come);
  }
  meet();
  EXPECT_EQ(sink.word(0), settings.requester ? kRounds - 1 : kRounds);
}

TEST_F(Busy, NothingLandsOnceTheQpIsInError) {
  const Qp qp = warm_up(sink.whole(), {.timeout = 14, .retries = 7});
  if (responder_turn()) qp.move_to(IBV_QPS_ERR);
  if (requester_turn()) {
    qp.run({IBV_WR_RDMA_WRITE, {source.part(0, 8)}, sink.remote()}, IBV_WC_RETRY_EXC_ERR);
  }
  if (responder_turn()) EXPECT_TRUE(sink.is_blank());
}

TEST_F(Busy, FullQueuesRefuseAndAQpInErrorFlushes) {
  const Qp qp = warm_up(sink.whole());
  const Work work{IBV_WR_RDMA_WRITE, {source.part(0, 8)}, scratch.remote(), 0, 0};
  for (uint32_t held = 1; held < qp.cap.max_recv_wr; ++held) qp.receive(kLast, {sink.whole()});
  EXPECT_EQ(qp.try_receive(kLast, {sink.whole()}), ENOMEM);
  for (uint32_t held = settings.requester ? 0 : 1; held < qp.cap.max_send_wr; ++held) qp.post(work);
  EXPECT_EQ(qp.try_post({work}), ENOMEM);
  meet();
  qp.move_to(IBV_QPS_ERR);
  for (uint32_t held = 0; held < qp.cap.max_recv_wr; ++held) {
    qp.recv_cq.expect(kLast, IBV_WC_WR_FLUSH_ERR);
  }
  qp.receive(1, {sink.whole()});
  qp.recv_cq.expect(1, IBV_WC_WR_FLUSH_ERR);
}

}  // namespace
}  // namespace verbs_test
