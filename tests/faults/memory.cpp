// Registered memory that has gone, and the program's own handlers for faults.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csetjmp>

#include "tests/faults/support.h"

namespace verbs_test {
namespace {

// Each takes a buffer's pages away and keeps its addresses from being used again.
void forbid(const Buffer& buffer) { ok(mprotect(buffer.data, buffer.size, PROT_NONE)); }
void cut_off(const Buffer& buffer) {
  const uroce::Fd empty(memfd_create("empty", 0));
  const void* mapped = mmap(buffer.data, buffer.size, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_FIXED, empty.get(), 0);
  if (mapped != buffer.data) give_up("cannot map a file");
}
// A hole of one page between two that stay is too small for anything else.
void unmap(const Buffer& buffer) { ok(munmap(buffer.data + 64 * kKiB, getpagesize())); }

struct Loss {
  ibv_wr_opcode opcode;
  bool of_requester;
  ibv_wc_status status;
};

constexpr Loss kLosses[] = {
    {IBV_WR_RDMA_WRITE, false, IBV_WC_REM_ACCESS_ERR},
    {IBV_WR_RDMA_READ, false, IBV_WC_REM_ACCESS_ERR},
    {IBV_WR_ATOMIC_FETCH_AND_ADD, false, IBV_WC_REM_ACCESS_ERR},
    {IBV_WR_SEND, false, IBV_WC_REM_OP_ERR},
    {IBV_WR_RDMA_WRITE, true, IBV_WC_LOC_PROT_ERR},
    {IBV_WR_RDMA_READ, true, IBV_WC_LOC_PROT_ERR},
    {IBV_WR_ATOMIC_FETCH_AND_ADD, true, IBV_WC_LOC_PROT_ERR},
    {IBV_WR_SEND, true, IBV_WC_LOC_PROT_ERR},
};

void check_loss(Session& session, const Loss& loss, size_t size, void (*lose)(const Buffer&),
                bool mappable = false) {
  SCOPED_TRACE(testing::Message() << "opcode " << loss.opcode << ", size " << size);
  const Buffer& buffer = session.make_sink(256 * kKiB);
  const ibv_mr* other = mappable ? make_region(session, buffer.size, true) : buffer.mr;
  const Remote target = session.exchange({address_of(other->addr) + 64 * kKiB, other->rkey});
  const Qp qp = session.connect();
  const ibv_sge part =
      buffer.part(64 * kKiB, loss.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : size);
  // Direct copies begin after a first exchange.
  if (session.requester_turn()) qp.run({IBV_WR_RDMA_READ, {part}, target});
  if (session.requester_turn() == loss.of_requester) lose(buffer);
  qp.receive(1, {part});
  if (session.requester_turn()) {
    qp.run({loss.opcode, {part}, target}, loss.status);
  } else if (loss.status == IBV_WC_REM_OP_ERR) {
    qp.recv_cq.expect(1, IBV_WC_LOC_PROT_ERR);
  }
  session.meet();
}

void check_losses(Session& session, void (*lose)(const Buffer&)) {
  for (const Loss& loss : kLosses) {
    for (const size_t size : {size_t{8}, 100 * kKiB}) check_loss(session, loss, size, lose);
    if (loss.of_requester) check_loss(session, loss, 100, lose, true);
  }
  Traffic(session).exchange(3);
}

using LostMemory = VerbsTest;

TEST_F(LostMemory, Unmapped) { check_losses(*this, unmap); }
TEST_F(LostMemory, Protected) { check_losses(*this, forbid); }
TEST_F(LostMemory, PastTheEndOfItsFile) { check_losses(*this, cut_off); }

sigjmp_buf recovery;
void* volatile fault_address;

void recover(int, siginfo_t* info, void*) {
  fault_address = info->si_addr;
  siglongjmp(recovery, 1);
}

void handle_faults() {
  struct sigaction action {};
  action.sa_sigaction = recover;
  action.sa_flags = SA_SIGINFO;
  ok(sigaction(SIGSEGV, &action, nullptr));
  ok(sigaction(SIGBUS, &action, nullptr));
}

// Before any device is opened, when the variable is set.
const bool has_early_handler =
    std::getenv("FAULT_EARLY_HANDLER") != nullptr && (handle_faults(), true);

void touch(const Buffer& buffer) { buffer.word(0) = 1; }

using OwnHandler = VerbsTest;

TEST_F(OwnHandler, GetsTheProgramsFaultsAndNotTheDevices) {
  expect_success_of(fork_session([](Session& session) {
    if (!has_early_handler) handle_faults();
    struct sigaction seen {};
    ok(sigaction(SIGSEGV, nullptr, &seen));
    EXPECT_EQ(seen.sa_sigaction, recover);
    for (const auto lose : {forbid, cut_off}) {
      const Buffer& own = session.make_memory(64 * kKiB);
      lose(own);
      if (sigsetjmp(recovery, 1) == 0) touch(own);
      check_loss(session, kLosses[0], 8, lose);
      check_loss(session, kLosses[4], 8, lose);
      EXPECT_EQ(fault_address, own.data);
    }
  }));
}

TEST_F(OwnHandler, OrItsAbsenceStillEndsAProgramThatCrashes) {
  const Buffer& own = make_memory(64 * kKiB);
  forbid(own);
  const auto status_after = [&](void (*prepare)()) {
    return status_of(start_child([&] {
      const rlimit no_core{};
      setrlimit(RLIMIT_CORE, &no_core);
      prepare();
      touch(own);
    }));
  };
  EXPECT_EQ(WTERMSIG(status_after([] { signal(SIGSEGV, SIG_DFL); })), SIGSEGV);
  EXPECT_EQ(WTERMSIG(status_after([] { sysv_signal(SIGSEGV, [](int) {}); })), SIGSEGV);
  EXPECT_EQ(WEXITSTATUS(status_after([] { signal(SIGSEGV, [](int) { _exit(7); }); })), 7);
  // A crash reporter's way out.
  const auto reraise = [] {
    signal(SIGSEGV, [](int number) {
      signal(number, SIG_DFL);
      raise(number);
    });
  };
  EXPECT_EQ(WTERMSIG(status_after(reraise)), SIGSEGV);
}

}  // namespace
}  // namespace verbs_test
