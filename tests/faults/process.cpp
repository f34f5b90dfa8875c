// Children, signals and cancellation in a process whose queues are busy.
#include <sys/time.h>

#include <thread>

#include "tests/faults/support.h"

namespace verbs_test {
namespace {

class Busy : public VerbsTest {
 protected:
  // Repeats `disturb` while another thread exchanges checked data.
  void meanwhile(const std::function<void()>& disturb) {
    std::atomic<bool> is_over{false};
    const std::jthread worker([&] {
      EXPECT_NO_THROW(traffic.exchange(30 * rounds()));
      is_over = true;
    });
    do {
      disturb();
    } while (!is_over);
  }

  ibv_comp_channel* channel = own(ibv_create_comp_channel(context), ibv_destroy_comp_channel);
  Cq idle = make_cq(4, channel);
  Traffic traffic{*this};
};

TEST_F(Busy, WithChildrenThatUseAndCloseWhatTheyInherit) {
  meanwhile([&] {
    expect_success_of(start_child([&] {
      ibv_wc wc{};
      EXPECT_NE(traffic.qp.try_post({{}}), 0);
      EXPECT_NE(traffic.qp.try_receive(0), 0);
      EXPECT_NE(traffic.qp.try_modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE), 0);
      EXPECT_LT(ibv_poll_cq(traffic.qp.recv_cq.verbs, 1, &wc), 0);
      EXPECT_EQ(count_mappings("uroce-rings"), 0);
      ibv_destroy_qp(traffic.qp.verbs);
      ibv_close_device(context);
      End fresh(settings);
      fresh.make_qp();
      fresh.close();
    }));
  });
}

TEST_F(Busy, WithShellCommandsThatInheritNoDescriptor) {
  // NOLINTNEXTLINE(cert-env33-c)
  meanwhile(
      [] { EXPECT_EQ(std::system("! ls -l /proc/$$/fd | grep -E 'memfd|anon_inode|socket'"), 0); });
}

std::atomic<pid_t> only_thread;

TEST_F(Busy, WithAStormOfSignals) {
  struct sigaction action {};
  action.sa_handler = [](int) {
    if (gettid() != only_thread) _exit(3);
  };
  only_thread = gettid();
  ok(sigaction(SIGALRM, &action, nullptr));
  const itimerval often{{0, 200}, {0, 200}};
  ok(setitimer(ITIMER_REAL, &often, nullptr));
  traffic.exchange(20 * rounds());

  const itimerval never{};
  ok(setitimer(ITIMER_REAL, &never, nullptr));
  expect_success_of(start_child([&] {
    only_thread = gettid();
    ok(setitimer(ITIMER_REAL, &often, nullptr));
    for (int round = 0; round < rounds(); ++round) {
      End fresh(settings);
      fresh.bring_up(fresh.make_qp({.type = IBV_QPT_UD}));
      fresh.close();
    }
  }));
}

// Returns whether the thread got to the end of `body` with a cancellation pending throughout.
bool outlasts_cancellation(const std::function<void()>& body) {
  bool finished = false;
  std::thread([&] {
    pthread_cancel(pthread_self());
    body();
    finished = true;
    pthread_testcancel();
  }).join();
  return finished;
}

TEST_F(Busy, WithAThreadCancelledInsideVerbs) {
  const Buffer& buffer = make_source(200 * kKiB);
  const Buffer& sink = make_sink(buffer.size);
  Qp qp = make_qp({.send_cq = idle});
  qp.other_qpn = exchange(qp.verbs->qp_num);
  ASSERT_TRUE(outlasts_cancellation([&] { bring_up(qp); }));
  meet();
  ASSERT_TRUE(outlasts_cancellation([&] {
    for (int i = 0; i < 20; ++i) {
      ok(ibv_req_notify_cq(idle.verbs, 0));
      qp.post({IBV_WR_RDMA_WRITE, {buffer.part(0, i % 2 == 0 ? 8 : buffer.size)}, sink.remote()});
      while (idle.is_empty()) sched_yield();
    }
    ok(destroy(make_buffer(kKiB).mr));
  }));
  meet();
  EXPECT_TRUE(sink.holds(0, sink.size));
  ASSERT_TRUE(outlasts_cancellation([&] { ok(destroy(qp.verbs)); }));
  traffic.exchange(3);
}

TEST_F(Busy, WithThreadsCancelledWhileTheyWaitForAnEvent) {
  meanwhile([&] {
    std::thread waiter([&] {
      ibv_cq* source = nullptr;
      void* cookie = nullptr;
      for (;;) {
        ok(ibv_req_notify_cq(idle.verbs, 0));
        EXPECT_TRUE(idle.is_empty());
        ibv_get_cq_event(channel, &source, &cookie);
      }
    });
    usleep(random_below(300));
    pthread_cancel(waiter.native_handle());
    waiter.join();
  });
}

}  // namespace
}  // namespace verbs_test
