// Once the verb that withdraws access has returned, nothing more lands, whatever has become of the
// process that was copying. Each round the requester forks a new one.
#include <sys/syscall.h>
#include <sys/uio.h>

#include "tests/faults/support.h"

namespace {
volatile sig_atomic_t must_stall = 0;
}

// A signal almost never comes between a copy's last check and its system call, so on SIGUSR2 the
// next copy waits just there.
extern "C" [[gnu::visibility("default")]] ssize_t process_vm_writev(pid_t pid, const iovec* local,
                                                                    unsigned long pieces,
                                                                    const iovec* remote,
                                                                    unsigned long ranges,
                                                                    unsigned long flags) noexcept {
  if (must_stall != 0) usleep(30'000);
  must_stall = 0;
  return syscall(SYS_process_vm_writev, pid, local, pieces, remote, ranges, flags);
}

namespace verbs_test {
namespace {

class Revocation : public VerbsTest {
 protected:
  using Revoke = std::function<void(Session&, const Qp&, const ibv_mr*)>;

  // The longest that are copied directly, so that a signal is likely to come in the middle.
  static size_t size_of(bool mappable) { return mappable ? 4 * kMiB : 256 * kKiB; }

  static void write_until_refused(Session& session, bool mappable) {
    Buffer& source = session.make_buffer(size_of(mappable));
    source.fill();
    prepare_heir(*source.mr);
    signal(SIGUSR2, [](int) { must_stall = 1; });
    const Qp qp = session.connect({}, {.timeout = 13, .retries = 0});
    const Remote target = session.exchange(Remote{static_cast<uint64_t>(getpid())});
    do {
      qp.post({IBV_WR_RDMA_WRITE, {source.whole()}, target});
    } while (qp.send_cq.next().status == IBV_WC_SUCCESS);
    for (session.meet();;) pause();
  }

  static void withdraw(Session& session, bool mappable, int signal, const Revoke& revoke) {
    const size_t last = size_of(mappable) - 1;
    const ibv_mr* region = make_region(session, last + 1, mappable);
    auto* bytes = static_cast<char*>(region->addr);
    const Qp qp = session.connect();
    const auto copier =
        static_cast<pid_t>(session.exchange({address_of(bytes), region->rkey}).addr);
    // The copier may time out first on a busy machine, and then this round shows nothing.
    for (int tries = 0; tries < 200 && __atomic_load_n(&bytes[last], __ATOMIC_ACQUIRE) == 0;
         ++tries) {
      usleep(500);
    }
    // A target that polls fetches long messages itself, and the sender copies half of each.
    const uint64_t moment = now_ns() + 2'000'000 + random_below(4'000'000);
    for (const bool polls = random_below(2) == 0; now_ns() < moment;) {
      if (!polls || !qp.recv_cq.is_empty()) usleep(100);
    }
    kill(copier, signal);
    if (signal == SIGUSR2) usleep(5000);
    revoke(session, qp, region);
    bytes[last] = 0;
    std::memset(bytes, 0, last);
    kill(copier, SIGCONT);
    if (signal != SIGKILL && signal != SIGUSR1) session.meet();
    EXPECT_TRUE(bytes[0] == 0 && std::memcmp(bytes, bytes + 1, last) == 0) << "after " << signal;
    session.close();
  }

  void check(const Revoke& revoke) {
    for (int round = 0; round < rounds() && !HasFailure(); ++round) {
      const bool mappable = round % 2 == 0;
      const int signal = std::array{SIGSTOP, 0, SIGUSR1, SIGUSR2, SIGKILL}[round / 2 % 5];
      Channel channel = another_channel();
      const auto copy = [&] {
        Session session(settings, channel);
        write_until_refused(session, mappable);
      };
      const pid_t child = settings.requester ? start_child(copy) : 0;
      if (!settings.requester) {
        Session session(settings, channel);
        withdraw(session, mappable, signal, revoke);
      }
      if (responder_turn()) continue;
      kill(child, SIGKILL);
      EXPECT_EQ(status_of(child), SIGKILL);
    }
  }
};

TEST_F(Revocation, ByDeregistering) {
  check([](Session& session, const Qp&, const ibv_mr* region) { ok(session.destroy(region)); });
}

TEST_F(Revocation, ByDestroyingTheQp) {
  check([](Session& session, const Qp& qp, const ibv_mr*) { ok(session.destroy(qp.verbs)); });
}

TEST_F(Revocation, ByResettingTheQp) {
  check([](Session&, const Qp& qp, const ibv_mr*) { qp.move_to(IBV_QPS_RESET); });
}

}  // namespace
}  // namespace verbs_test
