// Seeded simulations, and exchanges in which chosen packets are lost.
#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/sim/scenario.h"
#include "tests/sim/session.h"

namespace uroce::sim {
namespace {

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

void expect_coverage(const Tally& tally) {
  for (uint32_t opcode = 0; opcode < tally.opcodes.size(); ++opcode) {
    EXPECT_EQ(tally.opcodes[opcode] != 0, kOpcodes[opcode].services != 0) << opcode;
  }
  for (const Status status :
       {UROCEDV_CQE_LOC_PROT_ERR, UROCEDV_CQE_REM_ACCESS_ERR, UROCEDV_CQE_WR_FLUSH_ERR,
        UROCEDV_CQE_RETRY_EXC_ERR, UROCEDV_CQE_RNR_RETRY_EXC_ERR}) {
    EXPECT_NE(tally.statuses[status], 0U) << status;
  }
  const Counters& counters = tally.counters;
  for (const uint64_t count : {counters.timeouts, counters.duplicates, counters.drop_no_receive,
                               counters.sequence_naks_received, counters.rnr_naks_received}) {
    EXPECT_NE(count, 0U);
  }
}

TEST(Simulation, Seeds) {
  constexpr uint64_t kUsual = 2000;
  constexpr int kMostFailures = 10;
  const uint64_t first = setting("UROCE_SIM_SEED", 0);
  const uint64_t count = setting("UROCE_SIM_COUNT", kUsual);
  Tally tally;
  int failures = 0;
  for (uint64_t seed = first; seed < first + count && failures < kMostFailures; ++seed) {
    try {
      simulate(seed, tally);
    } catch (const std::logic_error& error) {
      ++failures;
      ADD_FAILURE() << error.what() << "; replay with UROCE_SIM_SEED=" << seed
                    << " UROCE_SIM_COUNT=1";
    }
  }
  if (count >= kUsual && failures == 0) expect_coverage(tally);
}

// A read is repeated after its memory has gone, and the link has no room for the NAK.
TEST(Simulation, ASeedThatOnceFailed) {
  Tally tally;
  EXPECT_NO_THROW(simulate(808677, tally));
}

constexpr uint32_t kMtu = 256;
constexpr Request kWrite{UROCEDV_WQE_WRITE, 2 * kMtu};
constexpr Request kRead{UROCEDV_WQE_READ, 2 * kMtu};
constexpr Request kFetchAdd{UROCEDV_WQE_FETCH_ADD};
constexpr Request kSend{};

// One connection on a wire. The model checks data and completions.
class Exchange {
 public:
  explicit Exchange(const std::function<Fate()>& decide, const Settings& settings = {})
      : session(world.add(settings)) {
    session.connect();
    world.weather = [this, decide](uint32_t side, const Packet&) {
      if (side == 0) ++requests;
      return decide();
    };
  }

  void post(std::initializer_list<Request> work) {
    for (Request request : work) {
      request.source = ++posted_ * 1000;
      session.post(0, request);
    }
  }
  // Returns the first error.
  Status run(std::initializer_list<Request> work) {
    while (session.parties[1].receives.has_room()) session.parties[1].post_receive();
    post(work);
    world.settle();
    EXPECT_TRUE(session.is_idle());
    world.finish();
    return session.models[0]->first_error;
  }

  uint32_t requests = 0;  // packets
  World world{Medium::kWire, 1};
  Session& session;

 private:
  uint32_t posted_ = 0;
};

TEST(Simulation, EveryLossPatternOfAShortExchange) {
  // The exchange has nine. With twelve, the retries could rightly run out.
  constexpr uint32_t kPackets = 11;
  for (uint32_t pattern = 0; pattern < 1U << kPackets; ++pattern) {
    SCOPED_TRACE(pattern);
    uint32_t rest = pattern;
    Exchange exchange([&] { return Fate{.is_lost = (std::exchange(rest, rest / 2) & 1) != 0}; },
                      {.first_psn = {Psn() - 3}});
    ASSERT_EQ(exchange.run({kWrite, kRead, kFetchAdd, kSend}), UROCEDV_CQE_SUCCESS);
  }
}

TEST(Loss, RetryWaitsForAnRnrDelayLongerThanTheTimeout) {
  constexpr Nanos kDelay = 655'360 * kMicrosecond;
  Exchange exchange([] { return Fate{}; }, {.retries = 1, .rnr_timer = 0});
  exchange.post({kSend});
  exchange.world.run_until(exchange.world.now + kDelay);
  EXPECT_EQ(exchange.requests, 1U);
  EXPECT_EQ(exchange.run({}), UROCEDV_CQE_SUCCESS);
  EXPECT_EQ(exchange.requests, 2U);
}

TEST(Loss, SilenceUsesExactlyTheRetries) {
  Exchange exchange([] { return Fate{.is_lost = true}; }, {.retries = 3});
  EXPECT_EQ(exchange.run({kSend}), UROCEDV_CQE_RETRY_EXC_ERR);
  EXPECT_EQ(exchange.requests, 4U);
}

// The read's response completes the write before the ring's report of it has been read.
TEST(Rings, AnOldReportDoesNotAcknowledgeTheNextConnection) {
  World world(Medium::kRings, 1);
  Session& session = world.add({});
  session.connect();
  auto& [near, far] = world.nodes;
  auto& out = static_cast<Path&>(*near.link);
  session.post(0, kWrite);
  session.post(0, kRead);
  out.deliver(far);
  far.run();
  static_cast<Path&>(*far.link).deliver(near);
  ASSERT_TRUE(session.is_idle());

  session.close();
  session.open();
  session.connect();
  session.post(0, kWrite);
  out.reap(near);
  EXPECT_FALSE(session.is_idle());
}

}  // namespace
}  // namespace uroce::sim
