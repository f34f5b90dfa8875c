// The connection manager's layouts, bounds and timers, against a peer whose MADs are written here.
#include <gtest/gtest.h>

#include "tests/unit/cm_rig.h"

namespace uroce::cm::rig {
namespace {

constexpr uint16_t kPort = 0x1234;

class Cm : public testing::Test {
 protected:
  Cm() {
    machine_.wire = [this](const Path&, const Mad& mad) { wire_.push_back(mad); };
  }

  void hear(const Mad& mad, uint8_t from = 2) {
    machine_.switchboard->receive({machine_.address, address_of(from), Le32(kIfindex)}, mad);
    machine_.settle();
  }
  void wait(Nanos time) {
    for (const Nanos end = now_ + time; now_ < end;) {
      machine_.switchboard->advance(now_ += 10 * kMillisecond);
    }
    machine_.settle();
  }
  Req request(uint32_t number) const {
    Req req{.local_id = Be32(number),
            .service = {RDMA_PS_TCP, kPort},
            .ip = {address_of(2), 5000, machine_.address}};
    req.qpn.set(number);
    Req::Mtu::set(req, IBV_MTU_1024);
    return req;
  }
  int next_event() {
    event_ = process_.next_event().value_or(ucma_abi_event_resp{.event = UINT32_MAX});
    return static_cast<int>(event_.event);
  }
  void connect(const ucma_abi_conn_param& param = {.qp_num = 7, .valid = 1}) {
    ASSERT_EQ(process_.resolve(id_, address_of(2), kPort), 0);
    machine_.settle();
    ASSERT_EQ(next_event(), RDMA_CM_EVENT_ADDR_RESOLVED);
    ASSERT_EQ(process_.route(id_), 0);
    ASSERT_EQ(next_event(), RDMA_CM_EVENT_ROUTE_RESOLVED);
    ASSERT_EQ(process_.connect(id_, param), 0);
    machine_.settle();
  }
  // Returns our identifier for the connection.
  Be32 serve(uint32_t number) {
    hear(Mad(request(number)));
    EXPECT_EQ(next_event(), RDMA_CM_EVENT_CONNECT_REQUEST);
    EXPECT_EQ(process_.accept(event_.id, 2, {.qp_num = 9, .valid = 1}), 0);
    machine_.settle();
    const Be32 ours = wire_.back().as<Rep>().local_id;
    hear(Mad(Rtu{Be32(number), ours}));
    EXPECT_EQ(next_event(), RDMA_CM_EVENT_ESTABLISHED);
    return ours;
  }

  Machine machine_{1, 1};
  Process& process_ = machine_.spawn();
  uint32_t id_ = process_.create(1);
  std::vector<Mad> wire_;
  ucma_abi_event_resp event_{};
  Nanos now_ = 0;
};

std::vector<uint8_t> bytes_at(const Mad& mad, size_t offset, size_t size) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(&mad) + offset;
  return {bytes, bytes + size};
}

TEST_F(Cm, RequestHasTheBytesOfTheSpecification) {
  connect({.qp_num = 0x010203,
           .private_data = {0xaa},
           .private_data_len = 1,
           .srq = 1,
           .responder_resources = 4,
           .initiator_depth = 5,
           .flow_control = 1,
           .retry_count = 10,
           .rnr_retry_count = 6,
           .valid = 1});
  using Bytes = std::vector<uint8_t>;
  const Mad& mad = wire_.at(0);
  EXPECT_EQ(bytes_at(mad, 0, 4), (Bytes{1, 7, 2, 3}));
  EXPECT_EQ(bytes_at(mad, 16, 2), (Bytes{0, 0x10}));
  EXPECT_EQ(bytes_at(mad, 32, 16), (Bytes{0, 0, 0, 0, 1, 6, 0x12, 0x34, 0, 0, 0, 0, 0, 0, 0, 1}));
  EXPECT_EQ(bytes_at(mad, 56, 12), (Bytes{1, 2, 3, 4, 0, 0, 0, 5, 0, 0, 0, 17 << 3 | 1}));
  EXPECT_EQ(bytes_at(mad, 71, 5), (Bytes{17 << 3 | 7, 0xff, 0xff, 3 << 4 | 6, 0xf8}));
  EXPECT_EQ(bytes_at(mad, 164, 2), (Bytes{0, 0x60}));
  EXPECT_EQ(bytes_at(mad, 199, 3), (Bytes{2, 0xaa, 0}));
}

TEST_F(Cm, SilentPeerIsUnreachableAfterTheRetries) {
  connect();
  wait(kPatience - kSecond);
  EXPECT_EQ(next_event(), -1);
  wait(kSecond + 10 * kMillisecond);
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_UNREACHABLE);
  EXPECT_EQ(static_cast<int>(event_.status), -ETIMEDOUT);
  EXPECT_GE(machine_.counters.retries, 12U);
  EXPECT_LE(machine_.counters.retries, kMaxRetries);
}

TEST_F(Cm, MraBuysTheServiceTimeout) {
  connect();
  Mra mra{.local_id = Be32(5), .remote_id = wire_.at(0).as<Req>().local_id};
  Mra::ServiceTimeout::set(mra, 24);
  hear(Mad(mra));
  wait(70 * kSecond);
  EXPECT_EQ(next_event(), -1);
  wait(10 * kSecond);
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_UNREACHABLE);
}

TEST_F(Cm, DuplicateRequestGetsAnMraAndNoEvent) {
  ASSERT_EQ(process_.listen(id_, kPort), 0);
  hear(Mad(request(5)));
  hear(Mad(request(5)));
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(next_event(), -1);
  EXPECT_TRUE(wire_.at(0).is<Mra>());
}

TEST_F(Cm, RequestForAConnectedQpEndsTheStaleConnection) {
  ASSERT_EQ(process_.listen(id_, kPort), 0);
  serve(5);
  Req again = request(5);
  again.local_id.set(6);
  hear(Mad(again));
  ASSERT_EQ(wire_.size(), 3U);
  EXPECT_TRUE(wire_[1].is<Dreq>());
  EXPECT_EQ(wire_[2].as<Rej>().reason.get(), 10);
  wait(kPatience + 10 * kMillisecond);
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(Cm, OnlyThePeerCanDisconnect) {
  ASSERT_EQ(process_.listen(id_, kPort), 0);
  const Mad dreq(Dreq{Be32(5), serve(5)});
  hear(dreq, 3);
  EXPECT_EQ(next_event(), -1);
  EXPECT_EQ(machine_.counters.drop_wrong_source, 1U);
  hear(dreq);
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(Cm, WireCannotReachAListenerOnLoopback) {
  const Gid loopback = Gid::from_ipv6(&in6addr_loopback);
  ASSERT_EQ(process_.bind(id_, loopback, kPort), 0);
  ASSERT_EQ(process_.run(UCMA_CMD_LISTEN, ucma_abi_listen{.id = id_}), 0);
  Req req = request(5);
  req.ip = {address_of(2), 5000, loopback};
  hear(Mad(req));
  EXPECT_EQ(next_event(), -1);
  EXPECT_TRUE(wire_.at(0).is<Rej>());
}

TEST_F(Cm, RequestBeyondTheBacklogIsTakenWhenItComesAgain) {
  ASSERT_EQ(process_.listen(id_, kPort, 2), 0);
  for (uint32_t number = 1; number <= 3; ++number) hear(Mad(request(number)));
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(next_event(), -1);
  EXPECT_TRUE(wire_.empty());
  hear(Mad(request(3)));
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_F(Cm, RequestWaitsBrieflyForAListenerThatIsBeingReplaced) {
  ASSERT_EQ(process_.listen(id_, kPort), 0);
  process_.destroy(id_);
  hear(Mad(request(5)));
  wait(kEarlyRequestGrace);
  EXPECT_EQ(wire_.at(0).as<Rej>().reason.get(), 8);
  hear(Mad(request(6)));
  ASSERT_EQ(process_.listen(process_.create(1), kPort), 0);
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_F(Cm, RequestToABoundPortWaitsForItsListener) {
  ASSERT_EQ(process_.bind(id_, machine_.address, kPort), 0);
  hear(Mad(request(5)));
  EXPECT_TRUE(wire_.empty());
  ASSERT_EQ(process_.run(UCMA_CMD_LISTEN, ucma_abi_listen{.id = id_}), 0);
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_F(Cm, RequestsToAStoppedProcessAreBounded) {
  ASSERT_EQ(process_.listen(id_, kPort), 0);
  const Path path{machine_.address, address_of(2), Le32(kIfindex)};
  for (uint32_t number = 1; number <= kMaxPendingRequests + 10; ++number) {
    machine_.switchboard->receive(path, Mad(request(number)));
  }
  EXPECT_EQ(process_.inbox.size(), kMaxPendingRequests);
  EXPECT_EQ(machine_.counters.drop_no_receive, 10U);
}

TEST_F(Cm, AddressOfAKernelDeviceIsRefused) {
  machine_.kernel_address = address_of(9);
  EXPECT_EQ(process_.bind(id_, address_of(9), kPort), ENODEV);
  EXPECT_NE(process_.warning.find("2001:db8::9 is served by one of the kernel's RDMA devices"),
            std::string::npos);
  ASSERT_EQ(process_.resolve(id_, address_of(9), kPort), 0);
  machine_.settle();
  EXPECT_EQ(next_event(), RDMA_CM_EVENT_ADDR_ERROR);
  EXPECT_EQ(static_cast<int>(event_.status), -ENODEV);
}

TEST(PortSpace, RunsOutOfEphemeralPorts) {
  PortSpace ports(7);
  uint32_t id = 0;
  for (Binding binding; ports.claim({1, id}, binding, false) == 0; binding = {}) {
    ASSERT_GE(binding.port.get(), PortSpace::kFirstEphemeral);
    ++id;
  }
  EXPECT_EQ(id, 28232U);
}

}  // namespace
}  // namespace uroce::cm::rig
