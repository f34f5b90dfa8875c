// Atomic operations, atomic write and flush.
#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

using Atomic = VerbsTest;
using Flush = VerbsTest;

constexpr uint64_t kEightBytes = 0x0102030405060708;

TEST_F(Atomic, FetchAndAdd) {
  const Qp qp = connect();
  const Buffer& words = make_sink(64);
  if (responder_turn()) words.word(1) = kEightBytes;
  if (requester_turn()) {
    Work add{.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
             .local = {words.part(16, 8)},
             .remote = words.remote(8),
             .compare_add = 0xff000000ff};
    EXPECT_EQ(qp.run(add).byte_len, 8U);
    EXPECT_EQ(words.word(2), kEightBytes);
    add.compare_add = UINT64_MAX;
    qp.run(add);
    EXPECT_EQ(words.word(2), kEightBytes + 0xff000000ff);
  }
  if (responder_turn()) {
    EXPECT_EQ(words.word(1), kEightBytes + 0xff000000fe);
    EXPECT_TRUE(words.is_blank(0, 8) && words.is_blank(16));
  }
}

TEST_F(Atomic, CompareAndSwap) {
  const Qp qp = connect();
  const Buffer& words = make_sink(64);
  if (responder_turn()) words.word(0) = kEightBytes;
  for (const bool matches : {false, true}) {
    if (requester_turn()) {
      words.word(0) = 0;
      qp.run({.opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
              .local = {words.part(0, 8)},
              .remote = words.remote(),
              .compare_add = matches ? kEightBytes : kEightBytes ^ (uint64_t{1} << 63),
              .swap = ~kEightBytes});
      EXPECT_EQ(words.word(0), kEightBytes);
    }
    if (responder_turn()) EXPECT_EQ(words.word(0), matches ? ~kEightBytes : kEightBytes);
  }
}

TEST_F(Atomic, MoreOutstandingThanTheResponderTakes) {
  for (const uint8_t allowed : {1, 16}) {
    const Qp qp = connect({}, {.rd_atomic = allowed});
    const Buffer& words = make_sink(kKiB);
    if (!requester_turn()) continue;
    for (size_t i = 0; i < 60; ++i) {
      const auto opcode = i % 2 == 0 ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ;
      qp.post({.opcode = opcode,
               .local = {words.part(8 * i, 8)},
               .remote = words.remote(i % 2 * 8),
               .id = i,
               .compare_add = 1});
    }
    for (size_t i = 0; i < 60; ++i) {
      qp.send_cq.expect(i);
      EXPECT_EQ(words.word(i), i % 2 == 0 ? i / 2 : 0);
    }
  }
}

TEST_F(Atomic, WriteOfEightBytes) {
  const Qp qp = connect({.more_operations = IBV_QP_EX_WITH_ATOMIC_WRITE});
  const Buffer& words = make_sink(64);
  Work write{
      .opcode = IBV_WR_ATOMIC_WRITE, .remote = words.remote(8), .swap = htobe64(kEightBytes)};
  if (requester_turn()) qp.run(write);
  if (responder_turn()) {
    EXPECT_EQ(words.word(1), htobe64(kEightBytes));
    EXPECT_TRUE(words.is_blank(0, 8) && words.is_blank(16));
  }
  write.remote = words.remote(20);
  if (requester_turn()) qp.run(write, IBV_WC_REM_INV_REQ_ERR);
  if (responder_turn()) EXPECT_TRUE(words.is_blank(16));
}

TEST_F(Flush, FollowsTheWritesBeforeIt) {
  const Qp qp = connect({.more_operations = settings.requester ? kWithFlush : 0},
                        {.access = kRemoteAccess | kAccessFlushGlobal});
  const Buffer& source = make_source(64 * kKiB);
  const Buffer& sink = make_sink(64 * kKiB, kFullAccess | kAccessFlushGlobal);
  if (requester_turn()) {
    qp.post({IBV_WR_RDMA_WRITE, {source.whole()}, sink.remote(), 1, 0});
    qp.run({.opcode = kWrFlush, .remote = sink.remote(), .flush_length = 64 * kKiB});
  }
  if (responder_turn()) EXPECT_TRUE(sink.holds(0, sink.size));
  if (requester_turn()) {
    const Work without_the_right{.opcode = kWrFlush, .remote = source.remote(), .flush_length = 8};
    qp.run(without_the_right, IBV_WC_REM_ACCESS_ERR);
  }
}

}  // namespace
}  // namespace verbs_test
