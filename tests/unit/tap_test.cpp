#include "device/tap/tap.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "device/tap/capture.h"
#include "tests/unit/wire_samples.h"

namespace uroce::device {
namespace {

struct Recorder final : Link {
  Sent transmit(const Route& /*route*/, Packet& run, Buffers buffers) override {
    if (full) return Sent::kBlocked;
    psns.push_back(run.psn.value());
    payload.resize(payload.size() + run.length);
    buffers.gather(payload.data() + payload.size() - run.length, run.length);
    return Sent::kYes;
  }

  bool full = false;
  std::vector<uint32_t> psns;
  Bytes payload;
};

struct Rig {
  explicit Rig(const Faults& faults) : tap({.faults = faults}, counters) {}

  std::vector<uint32_t> send(uint32_t packets) {
    transmit_pattern(*link, {}, send_run(0, packets * 256, 256));
    tap.release(kNever);
    return inner->psns;
  }

  Counters counters;
  Tap tap;
  std::shared_ptr<Recorder> inner = std::make_shared<Recorder>();
  std::shared_ptr<Link> link = tap.wrap(inner, false);
};

TEST(Tap, LosesTheShareThatTheSeedPicks) {
  Rig rig({.loss = 0.25, .seed = 1});
  const auto arrived = rig.send(2000);
  EXPECT_NEAR(arrived.size(), 1500, 80);
  EXPECT_EQ(rig.counters.drop_injected, 2000 - arrived.size());
  EXPECT_EQ(Rig({.loss = 0.25, .seed = 1}).send(2000), arrived);
  EXPECT_NE(Rig({.loss = 0.25, .seed = 2}).send(2000), arrived);
  EXPECT_TRUE(Rig({.loss = 1}).send(100).empty());
}

TEST(Tap, DuplicatesAndReordersWithoutLosing) {
  EXPECT_EQ(Rig({.duplicate = 1}).send(2), (std::vector<uint32_t>{0, 0, 1, 1}));
  const auto arrived = Rig({.reorder = 0.1}).send(200);
  EXPECT_EQ(arrived.size(), 200U);
  EXPECT_FALSE(std::is_sorted(arrived.begin(), arrived.end()));
}

TEST(Tap, KeepsADelayedPacketsBytesUntilItIsDueAndTheLinkHasRoom) {
  Rig rig({.delay = kSecond});
  const Nanos start = monotonic_now();
  transmit_pattern(*rig.link, {}, send_run(0, 3000));
  EXPECT_GE(rig.tap.deadline(), start + kSecond);
  rig.tap.release(start + kSecond - 1);
  rig.inner->full = true;
  rig.tap.release(kNever);
  EXPECT_TRUE(rig.inner->psns.empty());
  rig.inner->full = false;
  rig.tap.release(kNever);
  EXPECT_EQ(rig.inner->payload, pattern(3000));
  EXPECT_EQ(rig.tap.deadline(), kNever);
}

TEST(Tap, KeepsOrderBehindAPacketThatFoundNoRoom) {
  Rig rig({});
  rig.inner->full = true;
  EXPECT_EQ(transmit_pattern(*rig.link, {}, send_run(0, 8)), Sent::kYes);
  rig.inner->full = false;
  EXPECT_EQ(transmit_pattern(*rig.link, {}, send_run(1, 8)), Sent::kBlocked);
  rig.tap.release(kNever);
  EXPECT_EQ(transmit_pattern(*rig.link, {}, send_run(1, 8)), Sent::kYes);
  EXPECT_EQ(rig.inner->psns, (std::vector<uint32_t>{0, 1}));
}

TEST(Tap, BoundsWhatItHolds) {
  Rig rig({.delay = kSecond});
  transmit_pattern(*rig.link, {}, send_run(0, 5000 * 256, 256));
  EXPECT_EQ(transmit_pattern(*rig.link, {}, send_run(0, 8)), Sent::kBlocked);
}

TEST(Capture, HoldsAMulticastPacketOnceHoweverManyGetIt) {
  const std::string path = testing::TempDir() + "capture" + std::to_string(getpid());
  Capture::start_file(path);
  Capture first(path);
  Capture second(path);
  const Fd file(open(path.c_str(), O_RDONLY));
  unlink(path.c_str());
  const auto records = [&] { return (lseek(file.get(), 0, SEEK_END) - 24) / (16 + 42 + 100); };
  const Route route{gid_of("198.51.100.1"), gid_of("239.1.2.3")};

  for (int member = 0; member < 3; ++member) first.record(route, pattern(100));
  EXPECT_EQ(records(), 1);
  first.record_received(route, Bytes(100), {});
  second.record_received(route, Bytes(100), {});
  EXPECT_EQ(records(), 2);
  first.leave(route.destination);
  second.record_received(route, Bytes(100, std::byte{1}), {});
  EXPECT_EQ(records(), 3);
}

TEST(Capture, IsNoCancellationPoint) {
  const std::string path = testing::TempDir() + "capture" + std::to_string(getpid());
  Capture::start_file(path);
  Capture capture(path);
  unlink(path.c_str());
  bool returned = false;
  std::thread([&] {
    pthread_cancel(pthread_self());
    capture.record({gid_of("198.51.100.1"), gid_of("198.51.100.2")}, pattern(100));
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    returned = true;
  }).join();
  EXPECT_TRUE(returned);
}

TEST(Tap, GivesAllUsersOfALinkOneWindow) {
  Rig rig({.loss = 0.1});
  EXPECT_NE(rig.link->window, nullptr);
  EXPECT_EQ(rig.tap.wrap(rig.inner, false)->window, rig.link->window);
}

}  // namespace
}  // namespace uroce::device
