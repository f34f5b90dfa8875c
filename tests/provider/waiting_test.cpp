// A thread in ibv_get_cq_event, poll or epoll_wait, which runs the device for a moment before it
// blocks.
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <functional>
#include <thread>

#include "common/fd.h"
#include "tests/provider/fixture.h"

namespace uroce::test {
namespace {

// Takes the completions of one message to itself, by blocking reads, each of which follows `wait`.
void exchange_by_events(
    const Rig& rig, ibv_qp* qp, const std::function<void()>& wait = [] {}) {
  require(rig.receive(qp, 1) == 0 && rig.send(qp, 2) == 0, "post");
  ibv_wc wc[2];
  for (int done = 0; done < 2; done += ibv_poll_cq(rig.cq, 2, wc)) {
    wait();
    ibv_cq* source = nullptr;
    void* cookie = nullptr;
    require(ibv_get_cq_event(rig.cq->channel, &source, &cookie) == 0, "ibv_get_cq_event");
    ibv_ack_cq_events(source, 1);
    require(ibv_req_notify_cq(source, 0) == 0, "ibv_req_notify_cq");
  }
}

struct Listener : Rig {
  Listener() {
    cq = make_cq(16, channel);
    qp = make_loop();
    require(ibv_req_notify_cq(cq, 0) == 0, "ibv_req_notify_cq");
    for (int round = 0; round < 200; ++round) exchange_by_events(*this, qp);
    // This also waits for the device, whose event follows its CQE.
    require(ibv_req_notify_cq(cq, 0) == 0, "ibv_req_notify_cq");
    ibv_cq* source = nullptr;
    void* cookie = nullptr;
    while (is_readable(channel->fd) && ibv_get_cq_event(channel, &source, &cookie) == 0) {
      ibv_ack_cq_events(source, 1);
    }
  }

  ibv_comp_channel* channel = ibv_create_comp_channel(context);
  ibv_qp* qp = nullptr;
};

// The shim does not see ppoll.
TEST(Waiting, AnEventStillComesToAThreadThatTurnsToPpoll) {
  const Listener rig;
  ASSERT_EQ(rig.receive(rig.qp, 1) + rig.send(rig.qp, 2), 0);
  pollfd entry{rig.channel->fd, POLLIN};
  const timespec patience{kPatienceMs / 1000};
  EXPECT_EQ(ppoll(&entry, 1, &patience, nullptr), 1);
}

TEST(Waiting, PollReportsEachDescriptorAndItsTimeout) {
  const Listener rig;
  const Fd other(eventfd(0, 0));
  pollfd entries[]{{-1, POLLIN}, {other.get(), POLLIN}, {rig.channel->fd, POLLIN}};
  const auto wait = [&](int timeout) {
    const int count = poll(entries, 3, timeout);
    return std::array<int, 3>{count, entries[1].revents, entries[2].revents};
  };
  for (int round = 0; round < 50; ++round) {
    ASSERT_EQ(wait(1), (std::array{0, 0, 0}));
    std::thread writer([&] { eventfd_write(other.get(), 1); });
    EXPECT_EQ(wait(kPatienceMs), (std::array{1, POLLIN, 0}));
    writer.join();
    eventfd_t count = 0;
    eventfd_read(other.get(), &count);
  }
  ASSERT_EQ(rig.receive(rig.qp, 1) + rig.send(rig.qp, 2), 0);
  EXPECT_EQ(wait(kPatienceMs), (std::array{1, 0, POLLIN}));
}

// An edge is reported once, so a look that the shim takes must not swallow it.
TEST(Waiting, EpollLosesNoEdge) {
  const Listener rig;
  const Fd set(epoll_create1(0));
  epoll_event event{EPOLLIN | EPOLLET, {.u32 = 7}};
  ASSERT_EQ(epoll_ctl(set.get(), EPOLL_CTL_ADD, rig.channel->fd, &event), 0);
  for (int round = 0; round < 500; ++round) {
    exchange_by_events(rig, rig.qp, [&] {
      event = {};
      const int count = round % 2 == 0 ? epoll_wait(set.get(), &event, 1, kPatienceMs)
                                       : epoll_pwait(set.get(), &event, 1, kPatienceMs, nullptr);
      require(count == 1 && event.data.u32 == 7, "epoll_wait");
    });
  }
  EXPECT_EQ(epoll_wait(set.get(), &event, 0, kPatienceMs), -1);
  EXPECT_EQ(errno, EINVAL);
}

// A signal that comes before the call has begun interrupts nothing, so only most need to.
TEST(Waiting, ASignalEndsAWaitThatHasJustBegun) {
  constexpr int kRounds = 16;
  static std::atomic<int> signals;
  struct sigaction action {};
  struct sigaction before {};
  action.sa_handler = [](int) { ++signals; };
  ASSERT_EQ(sigaction(SIGALRM, &action, &before), 0);
  for (const bool reads : {false, true}) {
    int prompt = 0;
    for (int round = 0; round < kRounds; ++round) {
      const Listener rig;
      pollfd entry{rig.channel->fd, POLLIN};
      uint64_t event = 0;
      signals = 0;
      ualarm(25, 50'000);
      const long result = reads ? read(entry.fd, &event, sizeof event) : poll(&entry, 1, -1);
      prompt += result == -1 && errno == EINTR && signals == 1 ? 1 : 0;
      ualarm(0, 0);
    }
    EXPECT_GE(prompt, kRounds / 2) << reads;
  }
  sigaction(SIGALRM, &before, nullptr);
}

TEST(Waiting, AThreadInPollCanBeCancelled) {
  const Listener rig;
  const auto wait = [](void* channel) -> void* {
    pollfd entry{static_cast<ibv_comp_channel*>(channel)->fd, POLLIN};
    poll(&entry, 1, kPatienceMs);
    return nullptr;
  };
  for (useconds_t round = 0; round < 50; ++round) {
    pthread_t thread{};
    ASSERT_EQ(pthread_create(&thread, nullptr, wait, rig.channel), 0);
    usleep(round);
    pthread_cancel(thread);
    void* result = nullptr;
    pthread_join(thread, &result);
    ASSERT_EQ(result, PTHREAD_CANCELED);
  }
  exchange_by_events(rig, rig.qp);
}

TEST(Waiting, ANonBlockingChannelSaysItIsEmpty) {
  const Listener rig;
  ASSERT_EQ(fcntl(rig.channel->fd, F_SETFL, O_NONBLOCK), 0);
  ibv_cq* source = nullptr;
  void* cookie = nullptr;
  EXPECT_EQ(ibv_get_cq_event(rig.channel, &source, &cookie), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST(Waiting, TheDeviceMayBeClosedMeanwhile) {
  static std::atomic<bool> is_reading;
  const auto read_event = [](void* channel) -> void* {
    uint64_t event = 0;
    const int fd = static_cast<ibv_comp_channel*>(channel)->fd;
    is_reading = true;
    return read(fd, &event, sizeof event) > 0 ? channel : nullptr;
  };
  for (int round = 0; round < 30; ++round) {
    pthread_t thread{};
    ibv_comp_channel channel{};
    {
      const Listener rig;
      channel = *rig.channel;
      is_reading = false;
      ASSERT_EQ(pthread_create(&thread, nullptr, read_event, &channel), 0);
      while (!is_reading) std::this_thread::yield();
    }
    void* event = &channel;
    pthread_join(thread, &event);
    EXPECT_EQ(event, nullptr);
    close(channel.fd);
  }
}

}  // namespace
}  // namespace uroce::test
