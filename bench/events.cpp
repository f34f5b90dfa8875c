// A ping-pong in which each end sleeps on its completion channel.
#include <poll.h>
#include <sys/epoll.h>

#include "bench/cases.h"
#include "bench/endpoint.h"

namespace uroce::bench {
namespace {

constexpr uint32_t kPings = 20000;

// `make_wait` is given the channel's descriptor, and returns what blocks until it is readable.
template <typename MakeWait>
double event_latency(uint32_t size, MakeWait make_wait) {
  Team team(2, 1);
  return team.run([&](uint32_t rank) {
    pin(rank);
    const Endpoint own({.has_channel = true});
    team.pair_up(rank, own);
    const auto wait = make_wait(own.cq->channel->fd);
    const auto await_message = [&] {
      while (own.poll_receives() == 0) {
        wait();
        ibv_cq* source = nullptr;
        void* cookie = nullptr;
        require(ibv_get_cq_event(own.cq->channel, &source, &cookie) == 0 &&
                    ibv_req_notify_cq(source, 0) == 0,
                "ibv_get_cq_event");
      }
      own.post_receive(0, size);
    };
    own.post_receive(0, size);
    require(ibv_req_notify_cq(own.cq, 0) == 0, "ibv_req_notify_cq");
    team.meet();
    ibv_sge sge{reinterpret_cast<uintptr_t>(own.buffer), size, own.mr->lkey};
    ibv_send_wr wr{.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
    const double start = seconds();
    for (uint32_t round = 0; round < kPings; ++round) {
      if (rank == 1) await_message();
      own.post(wr);
      if (rank == 0) await_message();
    }
    return 0.5e6 * (seconds() - start) / kPings;
  });
}

}  // namespace

double latency_by_poll(uint32_t size) {
  return event_latency(size, [](int channel) {
    return [=] {
      pollfd entry{channel, POLLIN};
      require(poll(&entry, 1, -1) == 1, "poll");
    };
  });
}

double latency_by_epoll(uint32_t size) {
  return event_latency(size, [](int channel) {
    const int set = epoll_create1(0);
    epoll_event wanted{.events = EPOLLIN};
    require(epoll_ctl(set, EPOLL_CTL_ADD, channel, &wanted) == 0, "epoll_ctl");
    return [=] {
      epoll_event event{};
      require(epoll_wait(set, &event, 1, -1) == 1, "epoll_wait");
    };
  });
}

}  // namespace uroce::bench
