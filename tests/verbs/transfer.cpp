// Sends, writes and reads on RC, with every byte checked.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Transfer : public VerbsTest {
 protected:
  // From and to odd addresses, so that nothing rests on alignment.
  static constexpr size_t kFrom = 3;
  static constexpr size_t kTo = 5;
  static constexpr size_t kEdgeSizes[] = {0, 1, 2, 3, 4, 5, 63, 64, 65, 255, 256, 257};
  static constexpr size_t kLargeSizes[] = {16 * kKiB + 1, 65535, 300001, kMiB + 7};

  void make_buffers(size_t largest) {
    source = &make_source(largest + 16);
    sink = &make_sink(largest + 16);
  }

  void send(const Qp& qp, size_t size) {
    if (responder_turn()) qp.receive(size, {sink->part(kTo, sink->size - kTo)});
    if (requester_turn()) qp.run({IBV_WR_SEND, {source->part(kFrom, size)}});
    if (responder_turn()) {
      const ibv_wc wc = qp.recv_cq.expect(size);
      EXPECT_EQ(wc.opcode, IBV_WC_RECV);
      EXPECT_EQ(wc.byte_len, size);
      EXPECT_EQ(wc.qp_num, qp.verbs->qp_num);
      EXPECT_EQ(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV), 0U);
      check_sink("send", size);
    }
  }

  void write(const Qp& qp, size_t size) {
    if (requester_turn())
      qp.run({IBV_WR_RDMA_WRITE, {source->part(kFrom, size)}, sink->remote(kTo)});
    if (responder_turn()) check_sink("write", size);
  }

  void read(const Qp& qp, size_t size) {
    if (!requester_turn()) return;
    const ibv_wc wc = qp.run({IBV_WR_RDMA_READ, {sink->part(kTo, size)}, source->remote(kFrom)});
    EXPECT_EQ(wc.byte_len, size);
    check_sink("read", size);
  }

  void all_three(const Qp& qp, size_t size) {
    send(qp, size);
    write(qp, size);
    read(qp, size);
  }

  void check_sink(const char* operation, size_t size) {
    EXPECT_TRUE(sink->holds_only(kTo, size, kFrom)) << operation << " of " << size << " bytes";
    sink->clear();
  }

  Buffer* source = nullptr;
  Buffer* sink = nullptr;
};

TEST_F(Transfer, SmallSizes) {
  const Qp qp = connect();
  make_buffers(kKiB);
  for (const size_t size : kEdgeSizes) all_three(qp, size);
}

TEST_F(Transfer, LargeSizes) {
  const Qp qp = connect();
  make_buffers(kMiB + 7);
  for (const size_t size : kLargeSizes) all_three(qp, size);
}

TEST_F(Transfer, AroundEveryMtu) {
  make_buffers(16 * kKiB);
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    const Qp qp = connect({}, {.mtu = mtu});
    const size_t bytes = size_t{128} << mtu;
    for (const size_t size : {bytes - 1, bytes, bytes + 1, 3 * bytes}) all_three(qp, size);
  }
}

TEST_F(Transfer, EachCrossesThePsnWrap) {
  make_buffers(100 * kKiB);
  for (const size_t size : {5 * kKiB, 100 * kKiB}) {
    const Path near_wrap{.psn = 0xfffffd};
    send(connect({}, near_wrap), size);
    write(connect({}, near_wrap), size);
    const Qp qp = connect({}, near_wrap);
    read(qp, size);
    all_three(qp, size);
  }
}

TEST_F(Transfer, WithNoSegments) {
  const Qp qp = connect();
  if (responder_turn()) qp.receive(1);
  if (requester_turn()) {
    qp.run({IBV_WR_SEND});
    // The key of an empty access is not checked.
    qp.run({IBV_WR_RDMA_WRITE});
    qp.run({.opcode = IBV_WR_RDMA_WRITE, .flags = kSignaledInline});
    qp.run({IBV_WR_RDMA_READ});
  }
  if (responder_turn()) EXPECT_EQ(qp.recv_cq.expect(1).byte_len, 0U);
  make_buffers(64);
  send(qp, 64);
}

TEST_F(Transfer, GatherOfUnequalLengths) {
  const Qp qp = connect();
  make_buffers(200 * kKiB);
  for (const size_t big : {size_t{10}, 3 * kKiB, 150 * kKiB}) {
    const std::vector parts{source->part(7000, 1), source->part(90, big), source->part(5, 1023)};
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
      if (responder_turn()) qp.receive(1, {sink->whole()});
      if (requester_turn()) qp.run({opcode, parts, sink->remote()});
      if (responder_turn()) {
        EXPECT_EQ(qp.recv_cq.expect(1).byte_len, big + 1024);
        EXPECT_TRUE(sink->holds(0, 1, 7000) && sink->holds(1, big, 90) &&
                    sink->holds(1 + big, 1023, 5) && sink->is_blank(big + 1024));
        sink->clear();
      }
    }
  }
}

TEST_F(Transfer, Scatter) {
  const Qp qp = connect();
  make_buffers(200 * kKiB);
  for (const size_t big : {size_t{10}, 3 * kKiB, 150 * kKiB}) {
    const std::vector parts{sink->part(2000, 3), sink->part(3000, big), sink->part(1, 1500)};
    if (responder_turn()) qp.receive(1, parts);
    if (requester_turn()) {
      qp.run({IBV_WR_SEND, {source->part(0, big + 1503)}});
      qp.run({IBV_WR_RDMA_READ, parts, source->remote()});
    } else {
      qp.recv_cq.expect(1);
    }
    EXPECT_TRUE(sink->holds(2000, 3) && sink->holds(3000, big, 3) && sink->holds(1, 1500, big + 3));
    EXPECT_TRUE(sink->is_blank(0, 1) && sink->is_blank(1501, 499) && sink->is_blank(2003, 997) &&
                sink->is_blank(3000 + big));
    sink->clear();
  }
}

TEST_F(Transfer, AsManySegmentsAsAdvertised) {
  const auto count = static_cast<uint32_t>(limits.max_sge);
  const Qp qp = connect({.sges = count});
  make_buffers(64 * kKiB);
  std::vector<ibv_sge> gather;
  std::vector<ibv_sge> scatter;
  for (size_t i = 0; i < count; ++i) {
    gather.push_back(source->part(kFrom + i * 999, 999));
    scatter.push_back(sink->part(kTo + i * 1001, 1001));
  }
  if (responder_turn()) qp.receive(1, scatter);
  if (requester_turn()) qp.run({IBV_WR_SEND, gather});
  if (responder_turn()) {
    qp.recv_cq.expect(1);
    check_sink("send", size_t{count} * 999);
  }
}

TEST_F(Transfer, InlineBuffersAreConcatenatedAtPostTime) {
  const Qp qp = connect();
  make_buffers(kKiB);
  if (requester_turn()) {
    Buffer& loose = make_memory(kKiB);  // not registered
    loose.fill();
    const std::vector parts{loose.part(100, 3), loose.part(0, 200), loose.part(9, 53)};
    // With no receive posted, these cannot run yet.
    qp.post({IBV_WR_SEND, parts, {}, 1, kSignaledInline});
    qp.post({IBV_WR_RDMA_WRITE, parts, sink->remote(256), 2, kSignaledInline});
    loose.clear();
  }
  if (responder_turn()) qp.receive(1, {sink->whole()});
  if (requester_turn()) {
    qp.send_cq.expect(1);
    qp.send_cq.expect(2);
  }
  if (responder_turn()) {
    EXPECT_EQ(qp.recv_cq.expect(1).byte_len, 256U);
    for (const size_t at : {0, 256}) {
      EXPECT_TRUE(sink->holds(at, 3, 100) && sink->holds(at + 3, 200) &&
                  sink->holds(at + 203, 53, 9));
    }
  }
}

TEST_F(Transfer, InlineOfEachSize) {
  const Qp qp = connect();
  make_buffers(kKiB);
  for (const size_t size : {1, 7, 8, 31, 32, 33, 95, 96, 97, 255, 256}) {
    if (requester_turn()) {
      qp.run(
          {IBV_WR_RDMA_WRITE, {source->part(kFrom, size)}, sink->remote(kTo), 0, kSignaledInline});
    }
    if (responder_turn()) check_sink("inline write", size);
  }
}

TEST_F(Transfer, FenceWaitsForTheRead) {
  const Qp qp = connect();
  make_buffers(256 * kKiB);
  // What comes back is the responder's own source only if the write waited.
  if (requester_turn()) {
    ok(qp.try_post({{IBV_WR_RDMA_READ, {sink->whole()}, source->remote(), 1, 0},
                    {IBV_WR_RDMA_WRITE,
                     {sink->whole()},
                     sink->remote(),
                     2,
                     IBV_SEND_SIGNALED | IBV_SEND_FENCE}}));
    qp.send_cq.expect(2);
  }
  if (responder_turn()) EXPECT_EQ(std::memcmp(sink->data, source->data, sink->size), 0);
}

TEST_F(Transfer, ToAnotherQpOfTheSameProcess) {
  other_gid = gid;
  Qp first = make_qp();
  Qp second = make_qp();
  first.other_qpn = second.verbs->qp_num;
  second.other_qpn = first.verbs->qp_num;
  bring_up(first);
  bring_up(second);
  Buffer& from = make_buffer(100 * kKiB);
  Buffer& to = make_buffer(200 * kKiB);
  from.fill();
  second.receive(1, {to.part(0, from.size)});
  first.run({IBV_WR_SEND, {from.whole()}});
  first.run(
      {IBV_WR_RDMA_READ, {to.part(from.size, from.size)}, {address_of(from.data), from.mr->rkey}});
  second.recv_cq.expect(1);
  EXPECT_EQ(std::memcmp(to.data, from.data, from.size), 0);
  EXPECT_EQ(std::memcmp(to.data + from.size, from.data, from.size), 0);
}

using Largest = Transfer;

TEST_F(Largest, TwoGiB) {
  constexpr size_t kSize = 2048 * kMiB;
  const Qp qp = connect({}, {.mtu = IBV_MTU_4096, .timeout = 20});
  // One buffer at each end serves as both source and sink: fresh pages are the main cost.
  Buffer& memory = make_sink(kSize);
  if (requester_turn()) memory.fill();
  if (responder_turn()) qp.receive(1, {memory.whole()});
  if (requester_turn()) qp.run({IBV_WR_SEND, {memory.whole()}});
  if (responder_turn()) {
    EXPECT_EQ(qp.recv_cq.expect(1).byte_len, kSize);
    EXPECT_TRUE(memory.holds(0, kSize));
    memory.clear();
  }
  if (requester_turn()) qp.run({IBV_WR_RDMA_WRITE, {memory.whole()}, memory.remote()});
  if (responder_turn()) {
    EXPECT_TRUE(memory.holds(0, kSize));
    memory.fill();
  }
  if (requester_turn()) {
    qp.run({IBV_WR_RDMA_READ, {memory.whole()}, memory.remote()});
    EXPECT_TRUE(memory.holds(0, kSize));
  }
}

}  // namespace
}  // namespace verbs_test
