// Two ports on the loopback interface of a network namespace of the test's own.
#include "device/wire/wire_port.h"

#include <gtest/gtest.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "common/error.h"
#include "tests/unit/wire_samples.h"

namespace uroce::device {
namespace {

using enum WirePort::Flush;

Fd bound_socket(const Gid& address) {
  Fd udp(checked(socket(AF_INET6, SOCK_DGRAM, 0), "open a socket"));
  ifreq loopback{};
  std::strcpy(loopback.ifr_name, "lo");
  loopback.ifr_flags = IFF_UP;
  checked(ioctl(udp.get(), SIOCSIFFLAGS, &loopback), "bring up lo");
  sockaddr_in6 name{.sin6_family = AF_INET6, .sin6_port = htons(kRocePort)};
  std::memcpy(&name.sin6_addr, address.bytes.data(), sizeof name.sin6_addr);
  checked(bind(udp.get(), reinterpret_cast<sockaddr*>(&name), sizeof name), "bind");
  return udp;
}

struct End final : Sink {
  End(const char* own, const char* peer)
      : route{gid_of(own), gid_of(peer), 0, 0x68, 9},
        port({bound_socket(route.source), 0, 1, counters, word, nullptr}) {}

  Verdict deliver(const Arrival& arrival) override {
    if (packets.size() == wait_at) return Verdict::kWait;
    packets.push_back(arrival.packet);
    payload.insert(payload.end(), arrival.payload, arrival.payload + arrival.packet.length);
    last_route = arrival.route;
    return Verdict::kDone;
  }

  // Takes one batch, once there is one.
  void receive() {
    pollfd readable{port.fd(), POLLIN, 0};
    while (!port.receive(*this)) {
      if (poll(&readable, 1, 30000) != 1) fail(ETIMEDOUT, "nothing arrived");
    }
  }
  void receive_until(size_t count) {
    while (packets.size() < count) receive();
  }

  void flush(WirePort::Flush reason) { port.flush(reason, now); }
  void post(const Packet& run) {
    ASSERT_EQ(transmit_pattern(*link, route, run), Sent::kYes);
    flush(kPosted);
  }
  void acknowledge(uint32_t psn, Qpn number = kSomeQpn) {
    Packet ack{Service::kRc, Operation::kAcknowledge, Packet::kOnly, syndrome::kAck, number,
               Psn(psn)};
    ASSERT_EQ(link->transmit(route, ack, {}), Sent::kYes);
  }

  Route route;
  Counters counters;
  PartingWord word{};
  WirePort port;
  std::shared_ptr<Link> link = port.link(route, kSomeQpn);
  Nanos now = kNever - kSecond;  // so that every reply is prompt, however loaded the machine
  size_t wait_at = SIZE_MAX;
  std::vector<Packet> packets;
  Bytes payload;
  Route last_route;
};

class WirePortTest : public testing::Test {
 protected:
  // `b` gets a request, acknowledges it, and lets its application see it.
  void ping() {
    a.post(send_run(0, 8));
    b.receive();
    b.acknowledge(5);
    b.flush(kReceived);
  }
  void play_ping_pong() {
    for (int round = 0; round < 4; ++round) {
      ping();
      b.post(send_run(0, 8));
    }
    a.receive_until(8);
    a.packets.clear();
  }

  int isolated = checked(unshare(CLONE_NEWNET), "make a network namespace");
  End a{"127.0.0.1", "127.0.0.2"};
  End b{"127.0.0.2", "127.0.0.1"};
};

TEST_F(WirePortTest, CarriesARunAsPacketsWithTheirRoute) {
  Packet run = send_run(0xfffff0, 100 * 1024 + 3);
  run.operation = Operation::kWrite;
  b.port.expect_datagrams();
  a.post(run);
  b.receive_until(101);
  EXPECT_EQ(b.payload, pattern(run.length));
  EXPECT_EQ(b.packets.back().psn, run.psn + 100);
  EXPECT_EQ(b.last_route, a.route);
  EXPECT_EQ(b.counters.wire_bytes_received, a.counters.wire_bytes_sent);
  EXPECT_EQ(a.counters.wire_packets_sent, 101U);
}

TEST_F(WirePortTest, OffersAWaitingPacketAgainAndCountsItOnce) {
  a.post(send_run(0, 4096));
  b.wait_at = 2;
  b.receive_until(2);
  EXPECT_FALSE(b.port.receive(b));
  EXPECT_TRUE(b.port.has_backlog());
  b.wait_at = SIZE_MAX;
  b.receive_until(4);
  EXPECT_EQ(b.payload, pattern(4096));
  EXPECT_EQ(b.counters.wire_packets_received, 4U);
}

TEST_F(WirePortTest, SmallRequestsWaitOnlyBehindSeveralInFlight) {
  for (uint32_t psn = 0; psn < 10; ++psn) a.post(send_run(psn, 8));
  EXPECT_EQ(a.counters.wire_packets_sent, 10U);
  a.link->window->charge(1000);
  for (uint32_t psn = 10; psn < 20; ++psn) a.post(send_run(psn, 8));
  EXPECT_TRUE(a.port.has_backlog() || !kSegmentation);
  a.flush(kAll);
  b.receive_until(20);
  EXPECT_EQ(b.packets.back().psn, Psn(19));
}

TEST_F(WirePortTest, NeverCoalescesPacketsForDifferentSlots) {
  const auto other = a.port.link(a.route, Qpn{raw(kSomeQpn) + kQpsPerSlot});
  transmit_pattern(*a.link, a.route, send_run(0, 8));
  transmit_pattern(*other, a.route, send_run(1, 8));
  a.flush(kAll);
  std::byte datagram[100];
  EXPECT_EQ(recv(b.port.fd(), datagram, sizeof datagram, 0), 24);
}

TEST_F(WirePortTest, AnAckReplacesOnlyItsOwnQpsEarlierOne) {
  b.acknowledge(1);
  b.acknowledge(2);
  b.acknowledge(3, Qpn{raw(kSomeQpn) + 1});
  b.flush(kReceived);
  a.receive_until(2);
  EXPECT_EQ(a.packets[0].psn, Psn(2));
  EXPECT_EQ(a.packets[1].psn, Psn(3));
}

TEST_F(WirePortTest, InAPingPongTheAckWaitsForTheReplyAndWouldSurviveAnExit) {
  play_ping_pong();
  ping();
  EXPECT_TRUE(b.port.has_backlog());
  const PartingWord word = b.word;
  ASSERT_TRUE(send_datagram(b.port.fd(), {word.source, word.destination},
                            std::as_bytes(std::span(word.datagram, word.length.get()))));
  a.receive_until(1);
  EXPECT_EQ(a.packets[0].psn, Psn(5));

  b.post(send_run(0, 8));
  EXPECT_EQ(b.word.length.get(), 0U);
  a.receive_until(3);
  EXPECT_EQ(a.packets[2].operation, Operation::kAcknowledge);
}

TEST_F(WirePortTest, TheAckStopsWaitingOnceAReplyIsMissingOrSlow) {
  play_ping_pong();
  ping();
  b.flush(kAll);
  ping();
  EXPECT_FALSE(b.port.has_backlog());

  b.now = monotonic_now() - kSecond;
  play_ping_pong();
  ping();
  EXPECT_FALSE(b.port.has_backlog());
}

TEST_F(WirePortTest, TheProgressThreadLeavesAnAckWaitingUntilItsReplyIsLate) {
  play_ping_pong();
  ping();
  b.flush(kOverdue);
  EXPECT_TRUE(b.port.awaits_reply(b.now));
  b.now += kMillisecond;
  b.flush(kOverdue);
  EXPECT_FALSE(b.port.has_backlog());
  a.receive_until(1);
  EXPECT_EQ(a.packets[0].psn, Psn(5));
}

TEST_F(WirePortTest, AStreamOfWritesDoesNotKeepAnAckWaiting) {
  play_ping_pong();
  for (const uint32_t psn : {6, 7}) {
    b.acknowledge(psn);
    b.flush(kWritten);
    EXPECT_EQ(b.port.has_backlog(), psn == 6);
  }
}

TEST_F(WirePortTest, PacketsInAQueueKeepTheirBytesAfterTheSenderGivesUpOnThem) {
  const int room = 32 << 20;
  ASSERT_EQ(setsockopt(b.port.fd(), SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room), 0);
  Window& window = *a.link->window;
  constexpr uint32_t kPackets = 50 * 60;
  for (uint32_t psn = 0; psn < kPackets; psn += 60) {
    window.charge(3 << 20);
    window.on_delivered(2 << 20);
    a.post(send_run(psn, 60 * 1024));
    window.give_up(1 << 20);
  }
  b.receive_until(kPackets);
  for (uint32_t psn = 0; psn < kPackets; ++psn) ASSERT_EQ(b.packets[psn].psn.value(), psn);
}

TEST_F(WirePortTest, CountsWhatItDrops) {
  Bytes datagram(kMaxDatagram);
  const Flow flow{a.route.source, a.route.destination};
  datagram.resize(encode(send_run(0, 0), pattern(8), flow, datagram.data()));
  datagram[kBthSize] ^= std::byte{1};
  for (const Bytes& bad : {Bytes(), pattern(60000), datagram}) {
    ASSERT_TRUE(send_datagram(a.port.fd(), a.route, bad));
  }
  a.post(send_run(0, 8));
  b.receive_until(1);
  EXPECT_EQ(b.counters.drop_malformed, 2U);
  EXPECT_EQ(b.counters.drop_icrc, 1U);

  a.route.destination = gid_of("198.51.100.1");
  a.post(send_run(0, 8));
  EXPECT_EQ(a.counters.drop_unreachable, 1U);
  EXPECT_FALSE(a.port.has_backlog());
}

}  // namespace
}  // namespace uroce::device
