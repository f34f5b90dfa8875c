#pragma once

#include <gtest/gtest.h>

#include <cerrno>

#include "tests/provider/rig.h"

namespace uroce::test {

struct Provider : testing::Test, Rig {};

// The errno of a verb that returns an object, or 0 if it made one.
inline int failure(const void* made) { return made == nullptr ? errno : 0; }

}  // namespace uroce::test
