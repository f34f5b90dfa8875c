#include "host/cm/client/events.h"

namespace uroce::cm {

void Events::insert(int channel, uint64_t number, const Event& event) {
  auto& queue = queues_[channel];
  queue.emplace(number, event);
  if (queue.size() == 1) signal_(channel, true);
}

Event Events::remove(int channel, uint64_t number) {
  auto& queue = queues_.at(channel);
  const Event event = queue.at(number);
  queue.erase(number);
  if (queue.empty()) {
    queues_.erase(channel);
    signal_(channel, false);
  }
  return event;
}

void Events::post(Id& id, Event event) {
  event.counted_on = id.handle;
  insert(id.channel, ++posted_, event);
  id.queued_events.insert(posted_);
}

const Event* Events::peek(int channel) const {
  const auto queue = queues_.find(channel);
  return queue == queues_.end() ? nullptr : &queue->second.begin()->second;
}

Event Events::take(Id& id) {
  return remove(id.channel, id.queued_events.extract(id.queued_events.begin()).value());
}

void Events::purge_group(Id& id, uint32_t group) {
  std::erase_if(id.queued_events, [&](uint64_t number) {
    if (queues_.at(id.channel).at(number).group != group) return false;
    remove(id.channel, number);
    return true;
  });
}

void Events::migrate(Id& id, int channel) {
  for (const uint64_t number : id.queued_events) {
    insert(channel, number, remove(id.channel, number));
  }
  id.channel = channel;
}

}  // namespace uroce::cm
