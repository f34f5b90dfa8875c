#include "device/core/timers.h"

namespace uroce::device {

Timer::Timer() {
  Queue maker;
  node_ = maker.extract(maker.emplace(0, this));
}

void Timer::cancel() {
  if (owner_ == nullptr) return;
  node_ = owner_->queue_.extract(position_);
  owner_->update_earliest();
  owner_ = nullptr;
}

void Timers::set(Timer& timer, Nanos deadline) {
  timer.cancel();
  timer.node_.key() = deadline;
  timer.position_ = queue_.insert(queue_.end(), std::move(timer.node_));
  timer.owner_ = this;
  update_earliest();
}

void Timers::expire() {
  while (earliest_ <= now) {
    Timer& timer = *queue_.begin()->second;
    timer.cancel();
    timer.expire();
  }
}

}  // namespace uroce::device
