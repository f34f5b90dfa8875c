// Seeded simulations, and exchanges in which chosen packets are lost or replayed.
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

constexpr uint32_t kMtu = 256;
constexpr Request kWrite{UROCEDV_WQE_WRITE, 2 * kMtu};
constexpr Request kRead{UROCEDV_WQE_READ, 2 * kMtu};
constexpr Request kFetchAdd{UROCEDV_WQE_FETCH_ADD};
constexpr Request kSend{};

// One connection on a wire. The model checks data and completions; a test adds which packets went.
class Exchange {
 public:
  // `decide` is given a packet, and how many its sender has sent before.
  using Decide = std::function<Fate(const Packet&, size_t)>;

  explicit Exchange(const Decide& decide, const Settings& settings = {})
      : session(world.add(settings)) {
    session.connect();
    world.weather = [this, decide](uint32_t side, const Packet& packet) {
      auto& log = side == 0 ? requests : responses;
      log.push_back(packet);
      return decide(packet, log.size() - 1);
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

  std::vector<Packet> requests;
  std::vector<Packet> responses;
  World world{Medium::kWire, 1};
  Session& session;

 private:
  uint32_t posted_ = 0;
};

using Psns = std::vector<uint32_t>;

Psns psns_of(const std::vector<Packet>& packets, Operation operation) {
  Psns psns;
  for (const Packet& packet : packets) {
    if (packet.operation == operation) psns.push_back(packet.psn.value());
  }
  return psns;
}

Fate lose_first_response(const Packet& packet, size_t index) {
  return {.is_lost = is_response(packet.operation) && index == 0};
}

TEST(Simulation, EveryLossPatternOfAShortExchange) {
  // The exchange has nine. With twelve, the retries could rightly run out.
  constexpr uint32_t kPackets = 11;
  for (uint32_t pattern = 0; pattern < 1U << kPackets; ++pattern) {
    SCOPED_TRACE(pattern);
    uint32_t rest = pattern;
    Exchange exchange(
        [&](const Packet&, size_t) {
          return Fate{.is_lost = (std::exchange(rest, rest / 2) & 1) != 0};
        },
        {.first_psn = {Psn() - 3}});
    ASSERT_EQ(exchange.run({kWrite, kRead, kFetchAdd, kSend}), UROCEDV_CQE_SUCCESS);
  }
}

TEST(Loss, EmptySendTakesOnePsn) {
  Exchange exchange([](const Packet&, size_t) { return Fate{}; });
  EXPECT_EQ(exchange.run({{UROCEDV_WQE_SEND, 0}, kSend}), UROCEDV_CQE_SUCCESS);
  EXPECT_EQ(psns_of(exchange.requests, Operation::kSend), (Psns{0, 1}));
}

TEST(Loss, EmptyReadIsRetried) {
  Exchange exchange(lose_first_response);
  EXPECT_EQ(exchange.run({{UROCEDV_WQE_READ, 0}}), UROCEDV_CQE_SUCCESS);
  EXPECT_EQ(psns_of(exchange.requests, Operation::kRead), (Psns{0, 0}));
}

TEST(Loss, ReadResumesAcrossThePsnWrap) {
  Exchange exchange(
      [](const Packet& packet, size_t index) {
        return Fate{.is_lost = is_response(packet.operation) && index == 2};
      },
      {.first_psn = {Psn() - 2}});
  EXPECT_EQ(exchange.run({{UROCEDV_WQE_READ, 4 * kMtu}}), UROCEDV_CQE_SUCCESS);
  EXPECT_EQ(psns_of(exchange.requests, Operation::kRead), (Psns{0xfffffe, 0}));
  EXPECT_EQ(exchange.requests.back().dma_length, 2 * kMtu);
}

TEST(Loss, WriteGoesOnAfterAReplayedRead) {
  Exchange exchange([](const Packet& packet, size_t) {
    if (packet.operation == Operation::kRead) return Fate{.copy_after = kLatency};
    const bool is_late = packet.operation == Operation::kWrite && packet.has(Packet::kLast);
    return Fate{.delay = is_late ? 2 * kLatency : 0};
  });
  EXPECT_EQ(exchange.run({kRead, kWrite}), UROCEDV_CQE_SUCCESS);
  EXPECT_EQ(psns_of(exchange.responses, Operation::kReadResponse), (Psns{0, 1, 0, 1}));
  EXPECT_EQ(psns_of(exchange.requests, Operation::kWrite), (Psns{2, 3}));
}

TEST(Loss, LastAckCompletesTheFirstWriteAndRetriesTheRead) {
  bool acknowledged = false;
  Exchange exchange([&](const Packet& packet, size_t) {
    if (!is_response(packet.operation)) return Fate{};
    acknowledged |= packet.psn == Psn(5);
    return Fate{.is_lost = !acknowledged};
  });
  EXPECT_EQ(exchange.run({kWrite, kRead, kWrite}), UROCEDV_CQE_SUCCESS);
  EXPECT_EQ(psns_of(exchange.requests, Operation::kRead), (Psns{2, 2}));
  const Psns writes = psns_of(exchange.requests, Operation::kWrite);
  EXPECT_EQ(std::count(writes.begin(), writes.end(), 0U), 1);
  EXPECT_EQ(exchange.world.nodes[0].counters.timeouts, 0U);
}

TEST(Loss, DuplicatedAtomicGetsItsSavedResult) {
  Exchange exchange(lose_first_response);
  EXPECT_EQ(exchange.run({kFetchAdd}), UROCEDV_CQE_SUCCESS);
  ASSERT_EQ(psns_of(exchange.responses, Operation::kAtomicAcknowledge), (Psns{0, 0}));
  EXPECT_EQ(exchange.responses[0].swap_add, exchange.responses[1].swap_add);
}

TEST(Loss, GapGetsOneNak) {
  Exchange exchange([](const Packet& packet, size_t index) {
    if (is_response(packet.operation) || index > 5) return Fate{};
    // Spaced out, so that each could have an answer of its own.
    return Fate{.is_lost = index == 1, .delay = static_cast<Nanos>(index) * kMicrosecond};
  });
  EXPECT_EQ(exchange.run({kWrite, kWrite, kWrite}), UROCEDV_CQE_SUCCESS);
  EXPECT_EQ(std::count_if(exchange.responses.begin(), exchange.responses.end(),
                          [](const Packet& sent) { return sent.syndrome == syndrome::kSequence; }),
            1);
  EXPECT_EQ(exchange.world.nodes[0].counters.timeouts, 0U);
}

TEST(Loss, RetryWaitsForAnRnrDelayLongerThanTheTimeout) {
  constexpr Nanos kDelay = 655'360 * kMicrosecond;
  Exchange exchange([](const Packet&, size_t) { return Fate{}; }, {.retries = 1, .rnr_timer = 0});
  exchange.post({kSend});
  exchange.world.run_until(exchange.world.now + kDelay);
  EXPECT_EQ(exchange.requests.size(), 1U);
  EXPECT_EQ(exchange.run({}), UROCEDV_CQE_SUCCESS);
  EXPECT_EQ(exchange.requests.size(), 2U);
}

TEST(Loss, SilenceUsesExactlyTheRetries) {
  Exchange exchange([](const Packet&, size_t) { return Fate{.is_lost = true}; }, {.retries = 3});
  EXPECT_EQ(exchange.run({kSend}), UROCEDV_CQE_RETRY_EXC_ERR);
  EXPECT_EQ(exchange.requests.size(), 4U);
}

}  // namespace
}  // namespace uroce::sim
