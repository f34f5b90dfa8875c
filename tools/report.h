// A census in the terms that `uroce stat` prints.
#pragma once

#include <string>
#include <vector>

#include "host/protocol/census.h"

namespace uroce::tools {

struct Report {
  struct Qp {
    device::QpSnapshot snapshot;
    std::string device;
    std::string_view type;
    std::string_view state;
    std::string_view link;
  };
  struct Process {
    pid_t pid = 0;
    std::string command;
    std::vector<std::string> netdevs;
    bool answered = false;
    std::vector<Qp> qps;
    host::NamedCounters counters;
  };

  pid_t broker = 0;  // 0 if none is running
  std::vector<Process> processes;
  host::NamedCounters exited;
  host::NamedCounters totals;
  host::NamedCounters broker_counters;
  host::NamedCounters cm_counters;
  host::NamedCounters rates;  // of the totals, each second; only when watching
};

std::string as_text(const Report& report);
// On one line.
std::string as_json(const Report& report);

}  // namespace uroce::tools
