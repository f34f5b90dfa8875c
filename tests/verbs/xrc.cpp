// XRC. The responder holds the target QP and the SRQs.
#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>

#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

ibv_xrcd* open_domain(ibv_context* context, int fd, int flags) {
  ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags};
  return ibv_open_xrcd(context, &attr);
}

ibv_qp* make_target(End& end, ibv_xrcd* domain) {
  ibv_qp_init_attr_ex init{
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
  return end.own(ibv_create_qp_ex(end.context, &init), ibv_destroy_qp);
}

// An XRC SRQ, with the responder's number at both ends.
struct Inbox {
  Inbox(Session& session, ibv_xrcd* domain) : cq(session.make_cq()) {
    ibv_srq_init_attr_ex attr{.attr = {.max_wr = 8, .max_sge = 1},
                              .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                           IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                              .srq_type = IBV_SRQT_XRC,
                              .pd = session.pd,
                              .xrcd = domain,
                              .cq = cq.verbs};
    srq = session.own(ibv_create_srq_ex(session.context, &attr), ibv_destroy_srq);
    ok(ibv_get_srq_num(srq, &number));
    number = session.from_responder(number);
  }

  Cq cq;
  ibv_srq* srq = nullptr;
  uint32_t number = 0;
};

class Xrc : public VerbsTest {
 protected:
  Qp connect_xrc() {
    if (settings.requester) return connect({.type = IBV_QPT_XRC_SEND});
    Qp target{make_target(*this, domain)};
    join(target);
    return target;
  }

  ibv_qp* open_target(uint32_t number) {
    ibv_qp_open_attr attr{
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = number,
        .xrcd = domain,
        .qp_type = IBV_QPT_XRC_RECV};
    return ibv_open_qp(context, &attr);
  }

  // One that a forked child shares with its parent.
  std::atomic<uint32_t>& make_shared_number() {
    void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return *new (own(
        page, +[](void* mapped) { return munmap(mapped, 1); })) std::atomic<uint32_t>;
  }

  void deliver(const Qp& qp, const Inbox& inbox, size_t size) {
    if (responder_turn()) ok(try_receive(inbox.srq, size, {sink.whole()}));
    if (requester_turn()) {
      qp.run({.opcode = IBV_WR_SEND_WITH_IMM,
              .local = {source.part(0, size)},
              .imm = kImm,
              .target = inbox.number});
    }
    if (responder_turn()) {
      EXPECT_TRUE(carries_imm(inbox.cq.expect(size)));
      EXPECT_TRUE(sink.holds_only(0, size));
      sink.clear();
    }
  }

  const uroce::Fd file{memfd_create("domain", MFD_CLOEXEC)};
  ibv_xrcd* domain = own(open_domain(context, file.get(), O_CREAT), ibv_close_xrcd);
  Buffer& source = make_source(100 * kKiB);
  Buffer& sink = make_sink(100 * kKiB);
};

TEST_F(Xrc, SendsGoToTheSrqThatTheyName) {
  const Inbox first(*this, domain);
  const Inbox second(*this, domain);
  const Qp qp = connect_xrc();
  for (const size_t size : {0, 8, 5000, 100000}) {
    deliver(qp, first, size);
    deliver(qp, second, size);
  }
}

TEST_F(Xrc, OneSidedWorkUsesTheSrqsPd) {
  const Inbox inbox(*this, domain);
  const Qp qp = connect_xrc();
  const Buffer& words = make_sink(8);
  if (requester_turn()) {
    qp.run({.opcode = IBV_WR_RDMA_WRITE,
            .local = {source.whole()},
            .remote = sink.remote(),
            .target = inbox.number});
    qp.run({.opcode = IBV_WR_RDMA_READ,
            .local = {sink.whole()},
            .remote = source.remote(),
            .target = inbox.number});
    qp.run({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
            .local = {words.whole()},
            .remote = words.remote(),
            .compare_add = 5,
            .target = inbox.number});
  }
  meet();
  EXPECT_TRUE(sink.holds(0, sink.size));
  EXPECT_EQ(words.word(0), settings.requester ? 0U : 5U);
}

TEST_F(Xrc, SrqOfAnotherDomainIsRefused) {
  const Inbox foreign(*this, own(open_domain(context, -1, O_CREAT), ibv_close_xrcd));
  const Qp qp = connect_xrc();
  ok(try_receive(foreign.srq, 1, {sink.whole()}));
  if (requester_turn()) {
    qp.post({.local = {source.part(0, 8)}, .target = foreign.number});
    EXPECT_NE(qp.send_cq.next().status, IBV_WC_SUCCESS);
  }
  if (responder_turn()) EXPECT_TRUE(foreign.cq.is_empty() && sink.is_blank());
}

TEST_F(Xrc, OneTargetServesTheSrqsOfTwoProcesses) {
  constexpr size_t kRounds = 6;
  const Inbox here(*this, domain);
  const Qp qp = connect_xrc();
  // The requester's child learns the number of the other child's SRQ, and leaves it here.
  std::atomic<uint32_t>& number = make_shared_number();
  const pid_t child = fork_session([&](Session& session) {
    const Inbox there(session,
                      session.own(open_domain(session.context, file.get(), 0), ibv_close_xrcd));
    const Buffer& memory = session.make_buffer(kRounds * 3000);
    for (size_t i = 0; i < kRounds; ++i)
      ok(try_receive(there.srq, i, {memory.part(i * 3000, 3000)}));
    if (session.requester_turn()) return number.store(there.number);
    for (size_t i = 0; i < kRounds; ++i) there.cq.expect(i);
    EXPECT_TRUE(memory.holds(0, memory.size));
  });
  for (size_t i = 0; i < kRounds; ++i) ok(try_receive(here.srq, i, {sink.part(i * 100, 100)}));
  if (requester_turn()) {
    await([&] { return number != 0; });
    for (size_t i = 0; i < kRounds; ++i) {
      qp.post({.local = {source.part(i * 3000, 3000)}, .id = 2 * i, .target = number});
      qp.post({.local = {source.part(i * 100, 100)}, .id = 2 * i + 1, .target = here.number});
    }
    for (size_t id = 0; id < 2 * kRounds; ++id) qp.send_cq.expect(id);
  }
  if (responder_turn()) {
    for (size_t i = 0; i < kRounds; ++i) here.cq.expect(i);
    EXPECT_TRUE(sink.holds_only(0, kRounds * 100));
  }
  expect_success_of(child);
}

TEST_F(Xrc, TargetLivesWhileAnyHandleIsOpen) {
  const Inbox inbox(*this, domain);
  const Qp qp = connect_xrc();
  if (responder_turn()) {
    const Qp opened{own(open_target(qp.verbs->qp_num), ibv_destroy_qp)};
    ok(destroy(qp.verbs));
    EXPECT_EQ(opened.state(), IBV_QPS_RTS);
  }
  deliver(qp, inbox, 100);
}

TEST_F(Xrc, TargetOutlivesTheProcessThatMadeIt) {
  const Inbox inbox(*this, domain);
  Qp qp = settings.requester ? make_qp({.type = IBV_QPT_XRC_SEND}) : Qp{};
  const uint32_t sender = exchange(settings.requester ? qp.verbs->qp_num : 0);
  std::atomic<uint32_t>& number = make_shared_number();
  const pid_t child = fork_session([&](Session& session) {
    if (settings.requester) return;
    ibv_xrcd* same = session.own(open_domain(session.context, file.get(), 0), ibv_close_xrcd);
    const Qp target{.verbs = make_target(session, same), .other_qpn = sender};
    session.bring_up(target);
    number = target.verbs->qp_num;
    session.await([&] { return number == 0; });
  });
  if (responder_turn()) {
    await([&] { return number != 0; });
    qp.verbs = own(open_target(number), ibv_destroy_qp);
    number = 0;
  }
  expect_success_of(child);
  qp.other_qpn = exchange(qp.verbs->qp_num);
  if (requester_turn()) bring_up(qp);
  deliver(qp, inbox, 5000);
}

TEST_F(Xrc, Errors) {
  const uroce::Fd unused(memfd_create("unused", MFD_CLOEXEC));
  EXPECT_NE(error_of(open_domain(context, unused.get(), 0)), 0);
  EXPECT_NE(error_of(open_domain(context, file.get(), O_CREAT | O_EXCL)), 0);
  EXPECT_EQ(error_of(open_target(0x123456)), EINVAL);
  const Inbox inbox(*this, domain);
  EXPECT_EQ(destroy(domain), EBUSY);
}

}  // namespace
}  // namespace verbs_test
