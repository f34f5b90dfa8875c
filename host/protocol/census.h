// What the broker gathers for `uroce stat`.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "device/snapshot.h"
#include "host/protocol/body.h"

namespace uroce::host {

using NamedCounters = std::vector<std::pair<std::string, uint64_t>>;

struct Census {
  struct Process {
    pid_t pid = 0;
    std::vector<std::string> netdevs;
    std::optional<device::Snapshot> snapshot;  // empty if it did not answer in time
  };

  pid_t broker = 0;
  std::vector<Process> processes;
  device::Counters exited;
  NamedCounters broker_counters;
  NamedCounters cm_counters;

  Writer encode() const;
  static Census decode(const Bytes& body);
};

void write_snapshot(Writer& out, const device::Snapshot& snapshot);
device::Snapshot read_snapshot(Reader& in);

NamedCounters by_name(const device::Counters& counters);
void add(device::Counters& total, const device::Counters& part);

}  // namespace uroce::host
