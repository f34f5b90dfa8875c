// The provider's side of the rings: indices, tags, purging, batches and events.
#include <infiniband/urocedv.h>

#include <array>
#include <atomic>
#include <set>
#include <thread>

#include "tests/provider/fixture.h"

namespace uroce::test {
namespace {

using Ids = std::vector<uint64_t>;

struct Queues : Provider {
  // A QP in error, so that each receive completes as it is posted.
  ibv_qp* make_broken(ibv_cq* completes_on, ibv_srq* srq = nullptr) {
    ibv_qp_init_attr init = qp_init();
    init.send_cq = init.recv_cq = completes_on;
    init.srq = srq;
    ibv_qp* qp = make_qp(init);
    require(move(qp, IBV_QPS_INIT, kToInit) == 0 && move(qp, IBV_QPS_ERR) == 0, "ibv_modify_qp");
    return qp;
  }

  static bool is_empty(ibv_cq* target) {
    ibv_wc wc{};
    return ibv_poll_cq(target, 1, &wc) == 0;
  }
};

TEST_F(Queues, IndicesWrapAtSixteenBits) {
  ibv_qp* qp = make_loop();
  for (uint64_t id = 0; id < 70'000; id += 3) {
    for (const uint64_t next : {id, id + 1, id + 2}) {
      ASSERT_EQ(receive(qp, next), 0);
      ASSERT_EQ(send(qp, ~next, next == id + 2 ? IBV_SEND_SIGNALED : 0), 0);
    }
    const Ids ids = ids_of(await(cq, 4));
    ASSERT_EQ(std::set(ids.begin(), ids.end()), (std::set{id, id + 1, id + 2, ~(id + 2)}));
  }
}

TEST_F(Queues, AListStopsAtItsFirstBadRequest) {
  ibv_qp* qp = make_loop();
  std::array<ibv_send_wr, 10> list{};
  for (size_t i = 0; i < list.size(); ++i) {
    list[i] = {.wr_id = i,
               .next = i + 1 < list.size() ? &list[i + 1] : nullptr,
               .opcode = IBV_WR_RDMA_WRITE,
               .send_flags = IBV_SEND_SIGNALED};
  }
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(qp, list.data(), &bad), ENOMEM);
  EXPECT_EQ(bad, &list[8]);
  EXPECT_EQ(await(cq, 8).back().wr_id, 7U);

  list[2].num_sge = -1;
  EXPECT_EQ(ibv_post_send(qp, list.data(), &bad), EINVAL);
  EXPECT_EQ(bad, &list[2]);
  EXPECT_EQ(ids_of(await(cq, 2)), (Ids{0, 1}));
  EXPECT_TRUE(is_empty(cq));
}

TEST_F(Queues, ABatchIsPostedWholeOrNotAtAll) {
  ibv_qp_init_attr_ex init{.send_cq = cq,
                           .recv_cq = cq,
                           .cap = qp_init().cap,
                           .qp_type = IBV_QPT_RC,
                           .sq_sig_all = 1,
                           .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                           .pd = pd,
                           .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(connect(ibv_create_qp_ex(context, &init)));
  ASSERT_NE(qp, nullptr);
  EXPECT_EQ(ibv_qp_to_qp_ex(make_loop()), nullptr);
  const auto start_with = [qp](uint64_t wr_id, int count) {
    ibv_wr_start(qp);
    qp->wr_id = wr_id;
    for (int i = 0; i < count; ++i) ibv_wr_rdma_write(qp, 0, 0);
  };
  start_with(1, 9);
  EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);
  start_with(2, 2);
  ibv_wr_set_inline_data(qp, buffer.data(), init.cap.max_inline_data + 1);
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
  start_with(3, 0);
  ibv_wr_set_sge(qp, 0, 0, 0);
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
  start_with(4, 1);
  ibv_wr_abort(qp);
  start_with(5, 8);
  EXPECT_EQ(ibv_wr_complete(qp), 0);
  EXPECT_EQ(ids_of(await(cq, 8)), Ids(8, 5));
}

TEST_F(Queues, AQpTakesItsCompletionsWithItAndLeavesTheRest) {
  ibv_cq* small = make_cq(7);
  ibv_qp* kept = make_broken(small);
  // Each round starts at another place in the ring, and some straddle its end.
  for (int round = 0; round < 10; ++round) {
    ibv_qp* doomed = make_broken(small);
    for (uint64_t id = 0; id < 7; ++id) ASSERT_EQ(receive(id % 2 == 0 ? kept : doomed, id), 0);
    await_unpolled(small, 7);
    ASSERT_EQ(round % 2 == 0 ? ibv_destroy_qp(doomed) : move(doomed, IBV_QPS_RESET), 0);
    ASSERT_EQ(ids_of(await(small, 4)), (Ids{0, 2, 4, 6}));
    ASSERT_TRUE(is_empty(small));
  }
}

TEST_F(Queues, AResetQpStartsAfresh) {
  ibv_qp* qp = make_loop();
  for (uint64_t id = 0; id < 20; ++id) {
    ASSERT_EQ(receive(qp, id) + receive(qp, 99) + send(qp, id), 0);
    ASSERT_EQ(ids_of(await(cq, 2)), (Ids{id, id}));
    ASSERT_EQ(move(qp, IBV_QPS_RESET), 0);
    connect(qp);
  }
}

TEST_F(Queues, SharedReceivesArePolledInAnyOrderAndSurviveAResize) {
  ibv_srq* srq = make_srq(2);
  std::array<ibv_qp*, 2> qps{};
  for (ibv_qp*& qp : qps) {
    ibv_qp_init_attr init = qp_init();
    init.recv_cq = make_cq();
    init.srq = srq;
    qp = connect(make_qp(init));
  }
  const auto deliver = [&](ibv_qp* qp) {
    return send(qp, 0) == 0 && await(cq, 1)[0].status == IBV_WC_SUCCESS;
  };
  ASSERT_EQ(receive(srq, 1000), 0);
  ASSERT_TRUE(deliver(qps[0]));
  for (uint64_t id = 0; id < 10; ++id) {
    ASSERT_EQ(receive(srq, id), 0);
    ASSERT_EQ(receive(srq, 99), ENOMEM);
    ASSERT_TRUE(deliver(qps[1]));
    ASSERT_EQ(await(qps[1]->recv_cq, 1)[0].wr_id, id);
  }
  ASSERT_EQ(receive(srq, 10), 0);
  ibv_srq_attr size{.max_wr = 1};
  EXPECT_EQ(ibv_modify_srq(srq, &size, IBV_SRQ_MAX_WR), EINVAL);
  size.max_wr = 3;
  ASSERT_EQ(ibv_modify_srq(srq, &size, IBV_SRQ_MAX_WR), 0);
  EXPECT_EQ(size.max_wr, 4U);
  ASSERT_EQ(receive(srq, 11) + receive(srq, 12), 0);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(deliver(qps[0]));

  // A completed receive outlives its QP, and goes with its SRQ.
  ibv_cq* first_cq = qps[0]->recv_cq;
  ASSERT_EQ(ibv_destroy_qp(qps[0]) + ibv_destroy_qp(qps[1]), 0);
  EXPECT_EQ(ids_of(await(first_cq, 3)), (Ids{1000, 10, 11}));
  ASSERT_EQ(ibv_destroy_srq(srq), 0);
  EXPECT_TRUE(is_empty(first_cq));
}

TEST_F(Queues, ADestroyedCqTakesItsUnreadEventsWithIt) {
  ibv_comp_channel* channel = ibv_create_comp_channel(context);
  std::array<ibv_cq*, 3> cqs{};
  for (ibv_cq*& each : cqs) {
    each = make_cq(4, channel);
    ibv_qp* qp = make_broken(each);
    ASSERT_EQ(ibv_req_notify_cq(each, 0) + receive(qp, 0), 0);
    await_unpolled(each, 1);
    ASSERT_EQ(ibv_destroy_qp(qp), 0);
  }
  ASSERT_EQ(ibv_destroy_cq(cqs[0]) + ibv_destroy_cq(cqs[2]), 0);
  ibv_cq* source = nullptr;
  void* cookie = nullptr;
  ASSERT_EQ(ibv_get_cq_event(channel, &source, &cookie), 0);
  EXPECT_EQ(source, cqs[1]);
  EXPECT_FALSE(is_readable(channel->fd));
  ibv_ack_cq_events(source, 1);
  EXPECT_EQ(ibv_destroy_comp_channel(channel), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(source) + ibv_destroy_comp_channel(channel), 0);
}

TEST_F(Queues, MoreEventsThanASocketHoldsAreKeptAndPurged) {
  ibv_srq* srq = make_srq(1);
  std::vector<ibv_qp*> qps(3000);
  for (ibv_qp*& qp : qps) qp = make_broken(cq, srq);
  std::set<ibv_qp*> expected(qps.begin(), qps.end());
  for (ibv_qp* qp : {qps.front(), qps[1500], qps.back()}) {
    ASSERT_EQ(ibv_destroy_qp(qp), 0);
    expected.erase(qp);
  }
  while (!expected.empty()) {
    ibv_async_event event{};
    ASSERT_TRUE(is_readable(context->async_fd, kPatienceMs));
    ASSERT_EQ(ibv_get_async_event(context, &event), 0);
    ASSERT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
    ASSERT_EQ(expected.erase(event.element.qp), 1U);
    ibv_ack_async_event(&event);
  }
  EXPECT_FALSE(is_readable(context->async_fd));
}

TEST_F(Queues, DestroyWaitsForTheAcknowledgementAndLetsVerbsRun) {
  ibv_qp* qp = make_broken(cq, make_srq(1));
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(context, &event), 0);
  std::atomic<int> result = -1;
  std::thread destroyer([&] { result = ibv_destroy_qp(qp); });
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  while (ibv_query_qp(qp, &attr, 0, &init) == 0) std::this_thread::yield();
  EXPECT_EQ(send(qp, 0), EINVAL);
  EXPECT_EQ(result, -1);
  ibv_ack_async_event(&event);
  destroyer.join();
  EXPECT_EQ(result, 0);
}

TEST_F(Queues, ThreadsShareAQpAndACq) {
  constexpr uint64_t kEach = 5000;
  ibv_qp* qp = make_loop();
  std::vector<std::atomic<int>> seen(2 * kEach);
  std::atomic<size_t> completed = 0;
  const auto work = [&](uint64_t first) {
    ibv_send_wr wr{.wr_id = first, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* bad = nullptr;
    while (completed < seen.size()) {
      if (wr.wr_id < first + kEach && ibv_post_send(qp, &wr, &bad) == 0) ++wr.wr_id;
      ibv_wc wc{};
      if (ibv_poll_cq(cq, 1, &wc) != 1) continue;
      ++seen.at(wc.wr_id);
      ++completed;
    }
  };
  std::thread other(work, kEach);
  work(0);
  other.join();
  for (const auto& count : seen) ASSERT_EQ(count, 1);
}

TEST_F(Queues, ADatagramIsPostedByHandToAnSrqFilledByHand) {
  ibv_qp_init_attr init = qp_init(IBV_QPT_UD);
  init.recv_cq = make_cq();
  init.srq = make_srq(1);
  ibv_qp* qp = make_qp(init);
  ASSERT_EQ(move(qp, IBV_QPS_INIT, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) +
                move(qp, IBV_QPS_RTR) + move(qp, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_SQ_PSN),
            0);
  ibv_ah_attr to_self = address();
  urocedv_ah ah{};
  urocedv_qp rings{};
  urocedv_srq srq{};
  urocedv_cq received{};
  ASSERT_EQ(urocedv_query_ah(ibv_create_ah(pd, &to_self), &ah, sizeof ah) +
                urocedv_query_qp(qp, &rings, sizeof rings) +
                urocedv_query_srq(init.srq, &srq, sizeof srq) +
                urocedv_query_cq(init.recv_cq, &received, sizeof received),
            0);

  auto* receive_wqe = static_cast<urocedv_recv_wqe*>(urocedv_ring_entry(&srq.ring, 0));
  receive_wqe->control =
      urocedv_to_le32(urocedv_recv_wqe_segments_bits(1) | urocedv_recv_wqe_tag_bits(0xbeef));
  *reinterpret_cast<urocedv_data_seg*>(receive_wqe + 1) = {
      urocedv_to_le32(inbox().length), urocedv_to_le32(mr->lkey), urocedv_to_le64(inbox().addr)};
  urocedv_store_release(&srq.ring.doorbell->index, 1);
  *static_cast<urocedv_send_wqe*>(urocedv_ring_entry(&rings.send, 0)) = {
      .control = urocedv_to_le32(urocedv_send_wqe_opcode_bits(UROCEDV_WQE_SEND)),
      .target = urocedv_to_le32(qp->qp_num),
      .ah = urocedv_to_le32(ah.number)};
  urocedv_store_release(&rings.send.doorbell->index, 1);
  urocedv_ring_qp(qp);

  await_unpolled(init.recv_cq, 1);
  const urocedv_cqe* cqe = urocedv_peek_cqe(&received.ring, 0);
  EXPECT_EQ(urocedv_cqe_status(cqe), UROCEDV_CQE_SUCCESS);
  EXPECT_EQ(urocedv_cqe_index(cqe), 0xbeefU);
  EXPECT_EQ(urocedv_from_le32(cqe->queue), srq.queue);
  const ibv_wc wc = await(init.recv_cq, 1)[0];
  EXPECT_EQ(wc.byte_len, sizeof(ibv_grh));
  EXPECT_EQ(wc.src_qp, qp->qp_num);
  EXPECT_EQ(wc.sl, 2) << "UCX tells an IPv4 datagram by this";
}

}  // namespace
}  // namespace uroce::test
