// What the broker does with the directory of a lane whose process has died or exec'd.
#pragma once

#include <vector>

#include "device/core/counters.h"
#include "device/wire/parting_word.h"

namespace uroce::device {

// What the process had counted, on all its lanes. Call it before bury_lane.
Counters last_counters(int directory);

// Wipes the directory, so that no peer's copy can reach whoever gets the process ID next.
// Returns the ACKs that the lane was holding back.
std::vector<PartingWord> bury_lane(int directory);

}  // namespace uroce::device
