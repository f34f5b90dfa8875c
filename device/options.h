// The debugging aids that `uroce run` can turn on.
#pragma once

#include <cstdint>
#include <string>

#include "common/clock.h"

namespace uroce::device {

// Chances are per packet sent, from 0 to 1.
struct Faults {
  double loss = 0;
  double reorder = 0;
  double duplicate = 0;
  Nanos delay = 0;
  uint64_t seed = 0;

  bool any() const { return loss > 0 || reorder > 0 || duplicate > 0 || delay > 0; }
};

struct Options {
  bool explain = false;
  std::string capture;  // an absolute path, or empty
  Faults faults;
};

}  // namespace uroce::device
