// Long runs of mixed work, with both ends busy.
#include <thread>

#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

// Sends, writes with immediate data and reads, of changing sizes, in both directions at once.
class Exchange {
 public:
  Exchange(Session& session, size_t largest, const QpSpec& spec = {})
      : session_(session),
        largest_(largest),
        qp_(session.connect(spec, {.psn = 0xffffc0})),
        source_(session.make_source(largest + 256)),
        inbox_(session.make_sink(kWindow * largest)),
        fetched_(session.make_sink(kWindow * largest)) {}

  void run(uint64_t count) {
    for (uint64_t i = 0; i < kWindow; ++i) qp_.receive(i, {inbox_.part(slot(i), largest_)});
    uint64_t posted = 0;
    uint64_t completed = 0;
    uint64_t received = 0;
    while (completed < 2 * count || received < count) {
      // The other end's messages are our credit: it has checked all but a window of ours.
      for (; posted < count && posted < std::min(completed / 2, received) + kWindow / 2; ++posted) {
        post(posted);
      }
      session_.await([&] {
        const uint64_t before = completed + received;
        if (const auto wc = qp_.send_cq.poll()) check_sent(*wc, completed++);
        if (const auto wc = qp_.recv_cq.poll()) check_received(*wc, received++);
        return completed + received > before;
      });
    }
  }

 private:
  static constexpr uint64_t kWindow = 16;

  size_t slot(uint64_t i) const { return i % kWindow * largest_; }
  static size_t from(uint64_t i) { return i % 251; }
  size_t size(uint64_t i) const {
    return 1 + i * 2654435761 % std::max<size_t>(largest_ >> i % 4 * 3, 1);
  }

  void post(uint64_t i) {
    const Work message{.opcode = i % 3 == 0 ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM,
                       .local = {source_.part(from(i), size(i))},
                       .remote = inbox_.remote(slot(i)),
                       .id = 2 * i,
                       .flags = size(i) < 100 ? kSignaledInline : unsigned{IBV_SEND_SIGNALED},
                       .imm = htobe32(i)};
    const Work read{
        IBV_WR_RDMA_READ, {fetched_.part(slot(i), size(i))}, source_.remote(from(i)), 2 * i + 1};
    ok(qp_.try_post({message, read}));
  }

  static void check_order(const ibv_wc& wc, uint64_t id) {
    if (wc.status != IBV_WC_SUCCESS) give_up(ibv_wc_status_str(wc.status));
    if (wc.wr_id != id) give_up("out of order at " + std::to_string(id));
  }

  void check_data(const Buffer& buffer, uint64_t i) const {
    if (!buffer.holds(slot(i), size(i), from(i))) give_up("bad data in " + std::to_string(i));
  }

  void check_sent(const ibv_wc& wc, uint64_t id) const {
    check_order(wc, id);
    if (id % 2 == 1) check_data(fetched_, id / 2);
  }

  void check_received(const ibv_wc& wc, uint64_t i) const {
    check_order(wc, i);
    if (wc.byte_len != size(i) || be32toh(wc.imm_data) != i) give_up("bad " + std::to_string(i));
    check_data(inbox_, i);
    qp_.receive(i + kWindow, {inbox_.part(slot(i), largest_)});
  }

  Session& session_;
  size_t largest_;
  Qp qp_;
  Buffer& source_;
  Buffer& inbox_;
  Buffer& fetched_;
};

class Stream : public VerbsTest {
 protected:
  void run_on_two_threads(const std::function<void(size_t)>& body) {
    const auto guarded = [&](size_t index) { EXPECT_NO_THROW(body(index)); };
    std::thread second(guarded, 1);
    guarded(0);
    second.join();
  }
};
using LongStream = Stream;

TEST_F(Stream, OfMixedWork) { Exchange(*this, 20 * kKiB).run(100); }

TEST_F(Stream, OfLargeWritesToOnePlaceLandsInOrder) {
  const Qp qp = connect();
  const Buffer& source = make_source(128 * kKiB);
  const Buffer& sink = make_sink(128 * kKiB);
  // Each write is overwritten by the next but for its last bytes; their paths may differ.
  const size_t sizes[] = {120000, 70000, 40000, 9000, 500, 8};
  if (requester_turn()) {
    for (const size_t size : sizes) {
      qp.post({IBV_WR_RDMA_WRITE, {source.part(size % 97, size)}, sink.remote(), size});
    }
    for (const size_t size : sizes) qp.send_cq.expect(size);
  }
  if (responder_turn()) {
    for (size_t i = 0; i < std::size(sizes); ++i) {
      const size_t start = i + 1 < std::size(sizes) ? sizes[i + 1] : 0;
      EXPECT_TRUE(sink.holds(start, sizes[i] - start, sizes[i] % 97 + start)) << sizes[i];
    }
  }
}

TEST_F(Stream, FromManyProcessesOnOneAddress) {
  std::vector<pid_t> children(6);
  for (pid_t& child : children) {
    child = fork_session([](Session& session) { Exchange(session, 5 * kKiB).run(20); });
  }
  for (const pid_t child : children) expect_success_of(child);
}

TEST_F(LongStream, OfSmallMessages) { Exchange(*this, 200).run(5000); }

TEST_F(LongStream, OfLargeMessages) { Exchange(*this, 2 * kMiB).run(200); }

TEST_F(LongStream, PastTheSixteenBitIndices) {
  const Qp qp = connect();
  const Buffer& sink = make_sink(8);
  if (!requester_turn()) return;
  std::vector<Work> batch(50, {IBV_WR_RDMA_WRITE, {sink.whole()}, sink.remote(), 0, 0});
  batch.back().flags = IBV_SEND_SIGNALED;
  for (uint64_t id = 0; id < 1400; ++id) {
    batch.back().id = id;
    ok(qp.try_post(batch));
    qp.send_cq.expect(id);
  }
}

TEST_F(LongStream, LastByteOfAWriteLandsLast) {
  const Qp qp = connect();
  const Buffer& source = make_source(kMiB);
  Buffer& sink = make_sink(kMiB);
  for (size_t size = kMiB; size > 10; size = size * 2 / 3) {
    if (requester_turn()) {
      qp.run({IBV_WR_RDMA_WRITE, {source.part(0, size)}, sink.remote()});
    } else {
      await([&] { return __atomic_load_n(&sink.data[size - 1], __ATOMIC_ACQUIRE) != 0; });
      EXPECT_TRUE(sink.holds(0, size)) << size;
    }
    meet();
    sink.clear();
  }
}

// A completion's ID is its QP's index.
void expect_two_completions_of_each(const Cq& cq, const std::vector<Qp>& qps) {
  for (size_t i = 0; i < 2 * qps.size(); ++i) {
    const ibv_wc wc = cq.next();
    ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
    EXPECT_EQ(wc.qp_num, qps.at(wc.wr_id).verbs->qp_num);
  }
}

TEST_F(LongStream, OverManyQpsAtOnce) {
  const Cq cq = make_cq(1024);
  std::vector<Qp> qps(200);
  for (Qp& qp : qps) qp = connect({.depth = 2, .send_cq = cq, .recv_cq = cq});
  const Buffer& source = make_source(qps.size() * 20000);
  const Buffer& sink = make_sink(source.size);
  for (size_t i = 0; i < qps.size(); ++i) qps[i].receive(i, {sink.part(i * 20000, 20000)});
  meet();
  for (size_t i = 0; i < qps.size(); ++i)
    qps[i].post({IBV_WR_SEND, {source.part(i * 20000, 20000)}, {}, i});
  expect_two_completions_of_each(cq, qps);
  EXPECT_TRUE(sink.holds(0, sink.size));
}

// Enough QPs for uroce to forecast the next. Between rounds, a third of them are made anew.
TEST_F(LongStream, RoundAndRoundQpsThatComeAndGo) {
  const Cq cq = make_cq(1024);
  std::vector<Qp> qps(330);
  const Buffer& source = make_source(qps.size() * 8);
  Buffer& sink = make_sink(source.size);
  for (size_t round = 0; round < 9; ++round) {
    for (size_t i = 0; i < qps.size(); ++i) {
      const bool is_renewed = round % 3 == 2 && i % 3 == round / 3;
      if (is_renewed) ok(destroy(qps[i].verbs));
      if (is_renewed || round == 0) qps[i] = connect({.depth = 2, .send_cq = cq, .recv_cq = cq});
      qps[i].receive(i, {sink.part(i * 8, 8)});
    }
    meet();
    for (size_t i = 0; i < qps.size(); ++i)
      qps[i].post({IBV_WR_SEND, {source.part(i * 8, 8)}, {}, i});
    expect_two_completions_of_each(cq, qps);
    EXPECT_TRUE(sink.holds(0, sink.size));
    sink.clear();
    meet();
  }
}

TEST_F(LongStream, OnTwoThreadsWithTheirOwnDomains) {
  std::vector<Exchange> exchanges;
  for (int i = 0; i < 2; ++i) {
    ibv_td_init_attr no_options{};
    ibv_parent_domain_init_attr parent{pd, own(ibv_alloc_td(context, &no_options), ibv_dealloc_td)};
    ibv_pd* domain = own(ibv_alloc_parent_domain(context, &parent), ibv_dealloc_pd);
    ibv_cq_init_attr_ex attr{.cqe = 64,
                             .wc_flags = IBV_WC_STANDARD_FLAGS,
                             .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
                             .parent_domain = domain};
    ibv_cq_ex* cq = ibv_create_cq_ex(context, &attr);
    const Cq unlocked{this, own(ibv_cq_ex_to_cq(cq), ibv_destroy_cq), cq};
    exchanges.emplace_back(*this, 40 * kKiB, QpSpec{.pd = domain, .send_cq = unlocked});
  }
  run_on_two_threads([&](size_t index) { exchanges[index].run(300); });
}

TEST_F(LongStream, OfAtomicsFromTwoThreadsOnOneQp) {
  constexpr uint64_t kEach = 1000;
  const Qp qp = connect();
  const Buffer& words = make_sink(8 * 2 * kEach);
  if (requester_turn()) {
    run_on_two_threads([&](size_t index) {
      for (uint64_t i = index * kEach; i < (index + 1) * kEach; ++i) {
        qp.run({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                .local = {words.part(8 * i, 8)},
                .remote = words.remote(),
                .compare_add = 1});
      }
    });
    std::vector<bool> seen(2 * kEach);
    for (size_t i = 0; i < seen.size(); ++i) seen.at(words.word(i)) = true;
    EXPECT_EQ(seen, std::vector<bool>(2 * kEach, true));
  }
  if (responder_turn()) EXPECT_EQ(words.word(0), 2 * kEach);
}

}  // namespace
}  // namespace verbs_test
