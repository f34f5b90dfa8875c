// A peer dies, stops or becomes another program. The requester survives, round after round, and
// each round the responder forks a new victim.
#include <sys/stat.h>

#include <algorithm>
#include <thread>

#include "tests/faults/support.h"

namespace verbs_test {
namespace {

class Death : public VerbsTest {
 protected:
  using Role = std::function<void(Session&, int round)>;

  // Once the survivor has finished, `end` reaps the victim. Nothing of it may be left.
  void repeat(const Role& victim, const Role& survivor, const std::function<void(pid_t)>& end) {
    destroy(make_qp().verbs);
    for (int round = 0; round < rounds() && !HasFailure(); ++round) {
      Channel channel = another_channel();
      const auto play = [&](const Role& role) {
        Session session(settings, channel);
        victim_ = static_cast<pid_t>(session.from_responder(getpid()));
        role(session, round);
        session.close();
      };
      const pid_t child = settings.requester ? 0 : start_child([&] { play(victim); });
      if (settings.requester) play(survivor);
      if (responder_turn()) end(child);
      if (round == 0) await([&] { return is_rid_of_peers(); });
      if (round == 0) descriptors_ = count_descriptors() - 1;
    }
    await([&] { return is_rid_of_peers() && count_descriptors() <= descriptors_; });
  }

  // A lane makes one pipe for bulk packets, whenever it first sends any.
  static size_t count_descriptors() {
    return std::ranges::count_if(open_descriptors(), [](int fd) {
      struct stat status {};
      return fstat(fd, &status) == 0 && !S_ISFIFO(status.st_mode);
    });
  }

  static bool is_rid_of_peers() {
    return count_mappings("uroce-rings") == 0 && count_mappings("uroce-directory") == 1;
  }

  // The victim is passive, polls or sends too, and its memory is ordinary or mappable.
  static void be_struck(Session& session, int round) {
    // It is for the heir, and may come before the exec has.
    sigset_t term{};
    sigaddset(&term, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &term, nullptr);
    Traffic traffic(session, kImpatient, round % 2 == 1);
    for (bool is_active = round % 3 == 2;;) {
      traffic.receive();
      if (is_active) is_active = traffic.step() == IBV_WC_SUCCESS;
      if (!is_active && round % 3 != 1) usleep(300);
    }
  }

  void strike(Session& session, int signal) const {
    Traffic traffic(session, kImpatient);
    const std::jthread striker([&] {
      usleep(random_below(1U << random_below(15)));
      kill(victim_, signal);
    });
    ibv_wc_status status = IBV_WC_SUCCESS;
    session.await([&] {
      traffic.receive();
      return (status = traffic.step()) != IBV_WC_SUCCESS;
    });
    EXPECT_EQ(status, IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(traffic.qp.state(), IBV_QPS_ERR);
    EXPECT_EQ(traffic.step(), IBV_WC_WR_FLUSH_ERR);
    session.await([&] { return !traffic.receive(); });
  }

  void check_strike(int signal, int last_signal, int status) {
    repeat(
        be_struck, [&](Session& session, int) { strike(session, signal); },
        [&](pid_t child) {
          kill(child, last_signal);
          EXPECT_EQ(status_of(child), status);
        });
  }

  // An ACK is held back longest in the middle of a ping-pong.
  static Qp warm_up(Session& session, int round, const QpSpec& spec = {}) {
    const Qp qp = session.connect(spec);
    const uint64_t trips = round % 2 == 0 ? 0 : 300;
    qp.receive(0);
    session.meet();
    for (uint64_t trip = 0; trip < trips; ++trip) {
      if (session.settings.requester) qp.post({});
      qp.recv_cq.next();
      qp.receive(0);
      if (!session.settings.requester) qp.post({});
      qp.send_cq.next();
    }
    return qp;
  }

  static void receive_last(Session& session, int round, bool by_event) {
    ibv_comp_channel* channel = ibv_create_comp_channel(session.context);
    const Cq cq = session.make_cq(4, channel);
    warm_up(session, round, {.recv_cq = cq});
    if (by_event) ok(ibv_req_notify_cq(cq.verbs, 0));
    for (bool is_first = true; cq.is_empty(); is_first = false) {
      ibv_cq* source = nullptr;
      void* cookie = nullptr;
      if (by_event && is_first) ok(ibv_get_cq_event(channel, &source, &cookie));
    }
  }

  void check_last_words(void (*leave)(), int status) {
    for (const bool by_event : {false, true}) {
      repeat(
          [&](Session& session, int round) {
            receive_last(session, round, by_event);
            leave();
          },
          [](Session& session, int round) {
            const Qp qp = warm_up(session, round);
            if (round % 3 == 2) usleep(random_below(3000));
            qp.run({});
          },
          [&](pid_t child) { EXPECT_EQ(status_of(child), status); });
    }
  }

 private:
  pid_t victim_ = 0;
  size_t descriptors_ = 0;
};

TEST_F(Death, ByKill) { check_strike(SIGKILL, 0, SIGKILL); }
TEST_F(Death, ByStop) { check_strike(SIGSTOP, SIGKILL, SIGKILL); }
TEST_F(Death, ByExec) { check_strike(SIGUSR1, SIGTERM, 0); }

TEST_F(Death, RightAfterTheLastReceiveByExit) {
  check_last_words([] { std::exit(0); }, 0);
}
TEST_F(Death, RightAfterTheLastReceiveByQuickExit) {
  check_last_words([] { _exit(0); }, 0);
}
TEST_F(Death, RightAfterTheLastReceiveByKill) {
  check_last_words([] { raise(SIGKILL); }, SIGKILL);
}

TEST_F(Death, OnlyFeignedByAShortStop) {
  const auto other = static_cast<pid_t>(exchange(getpid()));
  Traffic traffic(*this, {}, true);
  std::jthread stopper([&](const std::stop_token& token) {
    while (settings.requester && !token.stop_requested()) {
      kill(other, SIGSTOP);
      usleep(random_below(2000));
      kill(other, SIGCONT);
      usleep(random_below(2000));
    }
  });
  traffic.exchange(20 * rounds());
}

}  // namespace
}  // namespace verbs_test
