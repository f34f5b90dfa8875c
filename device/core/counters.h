// What the device counts.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace uroce::device {

#define UROCE_COUNTERS(X)   \
  X(shm_frames_sent)        \
  X(shm_bytes_sent)         \
  X(shm_frames_received)    \
  X(shm_bytes_received)     \
  X(direct_copies)          \
  X(direct_bytes)           \
  X(wire_packets_sent)      \
  X(wire_bytes_sent)        \
  X(wire_packets_received)  \
  X(wire_bytes_received)    \
  X(retries)                \
  X(timeouts)               \
  X(duplicates)             \
  X(sequence_naks_sent)     \
  X(sequence_naks_received) \
  X(rnr_naks_sent)          \
  X(rnr_naks_received)      \
  X(error_naks_sent)        \
  X(error_naks_received)    \
  X(drop_malformed)         \
  X(drop_icrc)              \
  X(drop_no_qp)             \
  X(drop_qp_state)          \
  X(drop_wrong_source)      \
  X(drop_sequence)          \
  X(drop_qkey)              \
  X(drop_no_receive)        \
  X(drop_too_long)          \
  X(drop_access)            \
  X(drop_unreachable)       \
  X(drop_port_down)         \
  X(drop_injected)

struct Counters {
#define UROCE_MEMBER(name) uint64_t name = 0;
  UROCE_COUNTERS(UROCE_MEMBER)
#undef UROCE_MEMBER
};

struct CounterField {
  std::string_view name;
  uint64_t Counters::*member;
};

#define UROCE_FIELD(name) CounterField{#name, &Counters::name},
inline constexpr std::array kCounterFields{UROCE_COUNTERS(UROCE_FIELD)};
#undef UROCE_FIELD
#undef UROCE_COUNTERS

}  // namespace uroce::device
