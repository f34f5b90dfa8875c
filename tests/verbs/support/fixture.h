// The base of every case.
#pragma once

#include <gtest/gtest.h>

#include <cstring>

#include "tests/verbs/support/session.h"

namespace verbs_test {

class VerbsTest : public testing::Test, public Session {
 protected:
  VerbsTest();
  void TearDown() override { finish(HasFailure()); }
};

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr unsigned kSignaledInline = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
// With four different bytes, which show any swap.
const __be32 kImm = htobe32(0x01020304);

inline bool carries_imm(const ibv_wc& wc) {
  return (wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)) == IBV_WC_WITH_IMM &&
         std::memcmp(&wc.imm_data, "\x01\x02\x03\x04", 4) == 0;
}

}  // namespace verbs_test
