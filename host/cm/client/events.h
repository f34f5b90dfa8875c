// The events that wait in a process's channels.
#pragma once

#include <functional>
#include <map>

#include "host/cm/client/id.h"

namespace uroce::cm {

struct Event {
  ucma_abi_event_resp body{};
  uint32_t counted_on = 0;  // the id whose destruction waits for it: for a request, the listener
  uint32_t group = 0;       // the multicast group that it is about
};

class Events {
 public:
  // Told when a channel gets its first event, and when it loses its last.
  using Signal = std::function<void(int channel, bool has_events)>;
  explicit Events(Signal signal) : signal_(std::move(signal)) {}

  void post(Id& id, Event event);
  const Event* peek(int channel) const;
  bool are_all_of(const Id& id) const {
    return !id.queued_events.empty() && queues_.at(id.channel).size() == id.queued_events.size();
  }
  // Removes the oldest event of `id`, which is the oldest of its channel if peek() named it.
  Event take(Id& id);
  // Removes the events about one multicast group.
  void purge_group(Id& id, uint32_t group);
  void migrate(Id& id, int channel);

 private:
  void insert(int channel, uint64_t number, const Event& event);
  Event remove(int channel, uint64_t number);

  Signal signal_;
  std::map<int, std::map<uint64_t, Event>> queues_;  // none is empty
  uint64_t posted_ = 0;
};

}  // namespace uroce::cm
