// Completion queues and their events.
#include <fcntl.h>

#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Notification : public VerbsTest {
 protected:
  void expect_notification(const Cq& from, Where where = Where()) {
    await([&] { return is_readable(channel->fd); }, where);
    ibv_cq* notified = nullptr;
    void* cq_context = nullptr;
    ok(ibv_get_cq_event(channel, &notified, &cq_context), where);
    ibv_ack_cq_events(notified, 1);
    EXPECT_EQ(notified, from.verbs);
    EXPECT_EQ(cq_context, static_cast<End*>(this));
  }

  void deliver(uint64_t id, unsigned flags = 0, ibv_wr_opcode opcode = IBV_WR_SEND) {
    if (responder_turn()) qp.receive(id);
    if (requester_turn()) qp.run({.opcode = opcode, .flags = IBV_SEND_SIGNALED | flags});
  }

  ibv_comp_channel* channel = own(ibv_create_comp_channel(context), ibv_destroy_comp_channel);
  const Qp qp = connect({.send_cq = make_cq(64, channel), .recv_cq = make_cq(64, channel)});
};

TEST_F(Notification, OneForEachArming) {
  for (int round = 0; round < 3; ++round) {
    if (responder_turn()) ok(ibv_req_notify_cq(qp.recv_cq.verbs, 0));
    for (const uint64_t id : {1, 2}) deliver(id);
    if (responder_turn()) {
      expect_notification(qp.recv_cq);
      for (const uint64_t id : {1, 2}) qp.recv_cq.expect(id);
      EXPECT_FALSE(is_readable(channel->fd));
    }
  }
}

TEST_F(Notification, OfASendWithNoPolling) {
  const Buffer& sink = make_sink(256 * kKiB);
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    if (!requester_turn()) continue;
    ok(ibv_req_notify_cq(qp.send_cq.verbs, 0));
    qp.post({opcode, {sink.whole()}, sink.remote(), 1});
    expect_notification(qp.send_cq);
    qp.send_cq.expect(1);
  }
}

TEST_F(Notification, OfSolicitedMessagesOnly) {
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    if (responder_turn()) ok(ibv_req_notify_cq(qp.recv_cq.verbs, 1));
    deliver(1, 0, opcode);
    if (responder_turn()) {
      qp.recv_cq.expect(1);
      EXPECT_FALSE(is_readable(channel->fd));
    }
    deliver(2, IBV_SEND_SOLICITED, opcode);
    if (responder_turn()) {
      expect_notification(qp.recv_cq);
      qp.recv_cq.expect(2);
    }
  }
}

TEST_F(Notification, AnErrorCountsAsSolicited) {
  ok(ibv_req_notify_cq(qp.recv_cq.verbs, 1));
  qp.receive(1);
  qp.move_to(IBV_QPS_ERR);
  expect_notification(qp.recv_cq);
}

TEST_F(Notification, NonBlockingChannelWithNoEvent) {
  ok(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
  ibv_cq* notified = nullptr;
  void* cq_context = nullptr;
  EXPECT_EQ(ibv_get_cq_event(channel, &notified, &cq_context), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(Notification, ModeratedByCountOrByPeriod) {
  const auto moderate = [&](uint16_t count, uint16_t microseconds) {
    ibv_modify_cq_attr attr{IBV_CQ_ATTR_MODERATE, {count, microseconds}};
    ok(ibv_modify_cq(qp.send_cq.verbs, &attr));
    ok(ibv_req_notify_cq(qp.send_cq.verbs, 0));
  };
  moderate(3, 30000);
  const uint64_t start = now_ns();
  qp.run({IBV_WR_RDMA_WRITE});
  expect_notification(qp.send_cq);
  EXPECT_GE(now_ns() - start, 30'000'000U);
  moderate(3, UINT16_MAX);
  for (int i = 0; i < 3; ++i) qp.run({IBV_WR_RDMA_WRITE});
  qp.query();  // waits for the device, whose event follows its CQE
  EXPECT_TRUE(is_readable(channel->fd));
}

class Completion : public VerbsTest {
 protected:
  static void post_writes(const Qp& qp, uint64_t first, uint64_t count) {
    for (uint64_t id = first; id < first + count; ++id)
      qp.post({.opcode = IBV_WR_RDMA_WRITE, .id = id});
  }

  // Fills a receive CQ without polling it.
  void deliver(const Qp& qp, uint64_t first, uint64_t count) {
    for (uint64_t id = first; id < first + count; ++id) qp.receive(id);
    meet();
    for (uint64_t i = 0; i < count; ++i) qp.run({IBV_WR_SEND});
    // The sends have been acknowledged; a read behind them shows that they have completed too.
    qp.run({IBV_WR_RDMA_READ});
    meet();
  }

  Cq make_extended_cq(uint64_t fields) {
    ibv_cq_init_attr_ex attr{.cqe = 8, .wc_flags = fields};
    ibv_cq_ex* cq = ibv_create_cq_ex(context, &attr);
    return {this, own(ibv_cq_ex_to_cq(cq), ibv_destroy_cq), cq};
  }
};

TEST_F(Completion, ManyLapsOfASmallCq) {
  const Qp qp = connect({.send_cq = make_cq(3)});
  for (uint64_t first = 0; first < 60; first += 3) {
    post_writes(qp, first, 3);
    for (uint64_t id = first; id < first + 3; ++id) qp.send_cq.expect(id);
    EXPECT_TRUE(qp.send_cq.is_empty());
  }
}

TEST_F(Completion, PollOfSeveralAtOnce) {
  const Qp qp = connect();
  deliver(qp, 0, 5);
  ibv_wc wcs[8]{};
  EXPECT_EQ(ibv_poll_cq(qp.recv_cq.verbs, 2, wcs), 2);
  EXPECT_EQ(ibv_poll_cq(qp.recv_cq.verbs, 6, wcs + 2), 3);
  for (uint64_t id = 0; id < 5; ++id) EXPECT_EQ(wcs[id].wr_id, id);
}

TEST_F(Completion, ExtendedCqPolledPastItsEndAndAgain) {
  const Qp qp = connect({.recv_cq = make_extended_cq(IBV_WC_STANDARD_FLAGS)});
  ibv_cq_ex* cq = qp.recv_cq.extended;
  ibv_poll_cq_attr attr{};
  for (uint64_t first = 0; first < 20; first += 2) {
    deliver(qp, first, 2);
    ok(ibv_start_poll(cq, &attr));
    EXPECT_EQ(cq->wr_id, first);
    EXPECT_EQ(ibv_next_poll(cq), 0);
    EXPECT_EQ(cq->wr_id, first + 1);
    EXPECT_EQ(ibv_next_poll(cq), ENOENT);
    EXPECT_EQ(ibv_next_poll(cq), ENOENT);
    ibv_end_poll(cq);
    EXPECT_TRUE(qp.recv_cq.is_empty());
  }
}

TEST_F(Completion, TimestampsFollowTheDeviceClock) {
  const Qp qp = connect({.recv_cq = make_extended_cq(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)});
  const auto device_clock = [&] {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    ok(ibv_query_rt_values_ex(context, &values));
    return values.raw_clock.tv_sec * uint64_t{1'000'000'000} + values.raw_clock.tv_nsec;
  };
  const uint64_t before = device_clock();
  deliver(qp, 0, 1);
  const uint64_t after = device_clock();
  ibv_poll_cq_attr attr{};
  ok(ibv_start_poll(qp.recv_cq.extended, &attr));
  const uint64_t stamp = ibv_wc_read_completion_ts(qp.recv_cq.extended);
  ibv_end_poll(qp.recv_cq.extended);
  EXPECT_TRUE(before <= stamp && stamp <= after) << before << " " << stamp << " " << after;
}

TEST_F(Completion, ResizeKeepsWhatWaits) {
  const Qp qp = connect({.recv_cq = make_cq(4)});
  const Cq& cq = qp.recv_cq;
  deliver(qp, 0, 3);
  for (const uint64_t id : {0, 1}) cq.expect(id);
  deliver(qp, 3, 3);
  EXPECT_EQ(ibv_resize_cq(cq.verbs, 1), EINVAL);
  ok(ibv_resize_cq(cq.verbs, 40));
  EXPECT_GE(cq.verbs->cqe, 40);
  deliver(qp, 6, 30);
  for (uint64_t id = 2; id < 30; ++id) cq.expect(id);
  ok(ibv_resize_cq(cq.verbs, 8));
  deliver(qp, 36, 2);
  for (uint64_t id = 30; id < 38; ++id) cq.expect(id);
  EXPECT_TRUE(cq.is_empty());
}

TEST_F(Completion, OverrunOverwritesNothing) {
  const Qp qp = connect({.send_cq = make_cq(4)});
  if (!requester_turn()) return;
  const uint64_t capacity = qp.send_cq.verbs->cqe;
  post_writes(qp, 0, capacity + 1);
  expect_event(IBV_EVENT_CQ_ERR, qp.send_cq.verbs);
  if (!is_rxe()) expect_event(IBV_EVENT_QP_FATAL, qp.verbs);
  for (uint64_t id = 0; id < capacity; ++id) qp.send_cq.expect(id);
}

TEST_F(Completion, DestroyingAQpLeavesItsNeighbourAlone) {
  const Cq shared = make_cq();
  const Qp kept = connect({.recv_cq = shared});
  const Qp doomed = connect({.recv_cq = shared});
  deliver(doomed, 100, 2);
  deliver(kept, 0, 2);
  deliver(doomed, 102, 2);
  ok(destroy(doomed.verbs));
  const Qp successor = connect({.recv_cq = shared});
  deliver(successor, 2, 1);
  for (uint64_t id = 0; id < 3; ++id) shared.expect(id);
  EXPECT_TRUE(shared.is_empty());
}

}  // namespace
}  // namespace verbs_test
