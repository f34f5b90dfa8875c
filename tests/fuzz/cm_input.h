// What the connection manager's two fuzzers share: a host with ids in many states.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>

#include "tests/unit/cm_rig.h"

namespace uroce::cm::rig {

constexpr uint16_t kFuzzedPort = 1;

inline void require(bool condition) {
  if (!condition) std::abort();
}

// Ids 1 and 2 listen. Ids 3 and 4 have sent requests to the wire, and ids 5 and 6 to the listeners.
inline Process& populate(Machine& machine) {
  Process& process = machine.spawn();
  for (const uint16_t space : {RDMA_PS_TCP, RDMA_PS_UDP}) {
    require(process.listen(process.create(1, space), kFuzzedPort, 4) == 0);
  }
  for (const Gid& peer : {address_of(2), machine.address}) {
    for (const uint16_t space : {RDMA_PS_TCP, RDMA_PS_UDP}) {
      const uint32_t id = process.create(1, space);
      process.resolve(id, peer, kFuzzedPort);
      machine.settle();
      process.route(id);
      require(process.connect(id, {.qp_num = id, .valid = 1}) == 0);
    }
  }
  for (int event = 0; event < 8; ++event) process.next_event();
  machine.settle();
  return process;
}

// Whatever has happened, nothing may outlive the process for long.
inline void require_clean_end(Machine& machine, Process& process, Nanos now) {
  machine.kill(process);
  for (int step = 1; step <= 3; ++step) machine.switchboard->advance(now + step * 100 * kSecond);
  require(machine.switchboard->manager().size() == 0 && machine.switchboard->ports().size() == 0);
}

}  // namespace uroce::cm::rig
