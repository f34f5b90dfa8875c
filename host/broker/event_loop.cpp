#include "host/broker/event_loop.h"

#include <algorithm>
#include <array>

#include "common/error.h"

namespace uroce::host {
namespace {

// A timer that keeps setting itself must not starve the descriptors.
constexpr int kTimersPerTurn = 1024;

// One client's trouble must not end everyone's broker.
void run(const EventLoop::Callback& callback) {
  try {
    callback();
  } catch (const std::exception& error) {
    say(error.what());
  }
}

}  // namespace

EventLoop::EventLoop() : epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "create an event loop")) {}

Subscription EventLoop::watch(int fd, Callback callback, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
  watches_[fd] = std::make_shared<Callback>(std::move(callback));
  return {this, [this, fd](void*) {
            epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
            watches_.erase(fd);
          }};
}

void EventLoop::rewatch(int fd, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  checked(epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event), "watch a descriptor");
}

Subscription EventLoop::at(Nanos time, Callback callback) {
  const std::pair key(time, timers_made_++);
  timers_[key] = std::move(callback);
  return {this, [this, key](void*) { timers_.extract(key); }};
}

int EventLoop::milliseconds_to_wait() const {
  if (timers_.empty()) return -1;
  const Nanos left = timers_.begin()->first.first - monotonic_now();
  return static_cast<int>((std::clamp<Nanos>(left, 0, 60 * kSecond) + kMillisecond - 1) /
                          kMillisecond);
}

void EventLoop::turn() {
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), milliseconds_to_wait());
  // Looked up first, because a callback may close a descriptor whose number is then used again.
  std::array<std::weak_ptr<Callback>, events.size()> ready;
  for (int i = 0; i < count; ++i) ready[i] = watches_.at(events[i].data.fd);
  for (int i = 0; i < count; ++i) {
    if (const auto callback = ready[i].lock()) run(*callback);
  }

  const Nanos now = monotonic_now();
  for (int left = kTimersPerTurn; left > 0; --left) {
    if (timers_.empty() || timers_.begin()->first.first > now) break;
    run(timers_.extract(timers_.begin()).mapped());
  }
}

}  // namespace uroce::host
