// A thread in ibv_get_cq_event, which runs the device for a moment before it blocks.
#include <fcntl.h>
#include <pthread.h>

#include <atomic>
#include <thread>

#include "tests/provider/fixture.h"

namespace uroce::test {
namespace {

// Takes the completions of one message to itself, by blocking reads alone.
void exchange_by_events(const Rig& rig, ibv_qp* qp) {
  require(rig.receive(qp, 1) == 0 && rig.send(qp, 2) == 0, "post");
  ibv_wc wc[2];
  for (int done = 0; done < 2; done += ibv_poll_cq(rig.cq, 2, wc)) {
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

TEST(Waiting, AnEventStillComesToAThreadThatTurnsToPoll) {
  const Listener rig;
  ASSERT_EQ(rig.receive(rig.qp, 1) + rig.send(rig.qp, 2), 0);
  EXPECT_TRUE(is_readable(rig.channel->fd, kPatienceMs));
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
