// A whole simulation, in which a seed picks the QPs, the work and the faults.
#pragma once

#include <array>
#include <cstdint>

#include "device/core/counters.h"

namespace uroce::sim {

// What the runs have covered.
struct Tally {
  device::Counters counters;
  std::array<uint64_t, 16> opcodes{};
  std::array<uint64_t, 32> statuses{};  // of each connection's first error
};

// Throws if the transport does wrong.
void simulate(uint64_t seed, Tally& tally);

}  // namespace uroce::sim
