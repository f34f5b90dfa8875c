// A process's device state at one moment, for `uroce stat`.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "common/gid.h"
#include "common/numbers.h"
#include "device/core/counters.h"

namespace uroce::device {

enum class LinkKind : uint8_t { kNone, kSharedMemory, kWire };

struct QpSnapshot {
  Qpn number{};
  uint32_t port = 0;
  ibv_qp_type type{};
  ibv_qp_state state{};
  Gid peer;
  Qpn peer_number{};
  LinkKind link{};
  uint32_t sends_queued = 0;
  uint32_t send_capacity = 0;
  uint32_t receives_queued = 0;
  uint32_t receive_capacity = 0;
};

struct Snapshot {
  std::vector<QpSnapshot> qps;
  Counters counters;
};

}  // namespace uroce::device
