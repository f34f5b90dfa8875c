// What librdmacm's calls do, with both ends in one process. `cm_api ADDRESS` runs under uroce and
// on the kernel's rxe, and must pass on both, but for the tests named BeyondTheKernel.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>
#include <vector>

namespace {

constexpr int kPatienceMs = 60000;
const char* own_address = nullptr;

struct Address {
  Address(const char* host, uint16_t port) {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST};
    addrinfo* found = nullptr;
    if (getaddrinfo(host, std::to_string(port).c_str(), &hints, &found) != 0) std::abort();
    std::memcpy(&storage, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  sockaddr_storage storage{};
};

int error_of(int result) { return result == 0 ? 0 : errno; }

bool is_readable(const rdma_event_channel* channel, int wait_ms = 0) {
  pollfd wanted{channel->fd, POLLIN, 0};
  return poll(&wanted, 1, wait_ms) == 1;
}

struct Event {
  rdma_cm_id* id = nullptr;
  int status = 0;
  rdma_conn_param param{};
  std::string private_data;
};

class Cm : public testing::Test {
 protected:
  ~Cm() override {
    while (!ids_.empty()) destroy(ids_.back());
    rdma_destroy_event_channel(active_);
    rdma_destroy_event_channel(passive_);
  }

  rdma_cm_id* create(rdma_event_channel* channel, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel, &id, nullptr, space) != 0) throw std::runtime_error("no id");
    return ids_.emplace_back(id);
  }
  void destroy(rdma_cm_id* id) {
    std::erase(ids_, id);
    EXPECT_EQ(rdma_destroy_id(id), 0);
  }
  static int bind(rdma_cm_id* id, const char* host, uint16_t port) {
    return error_of(rdma_bind_addr(id, Address(host, port).get()));
  }
  static int set(rdma_cm_id* id, int name, auto value) {
    return error_of(rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value));
  }
  static uint16_t port_of(rdma_cm_id* id) { return ntohs(rdma_get_src_port(id)); }

  Event expect(rdma_event_channel* channel, rdma_cm_event_type type) {
    rdma_cm_event* event = nullptr;
    if (!is_readable(channel, kPatienceMs) || rdma_get_cm_event(channel, &event) != 0) {
      throw std::runtime_error(std::string("no ") + rdma_event_str(type));
    }
    EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
    Event copy{event->id, event->status, event->param.conn};
    if (copy.param.private_data_len > 0) {
      copy.private_data.assign(static_cast<const char*>(copy.param.private_data),
                               copy.param.private_data_len);
    }
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) ids_.push_back(event->id);
    rdma_ack_cm_event(event);
    return copy;
  }

  rdma_cm_id* listen(rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = create(passive_, space);
    EXPECT_EQ(bind(id, "::", 0), 0);
    EXPECT_EQ(rdma_listen(id, 8), 0);
    port_ = port_of(id);
    return id;
  }
  rdma_cm_id* routed(rdma_cm_id* id) {
    EXPECT_EQ(rdma_resolve_addr(id, nullptr, Address(own_address, port_).get(), kPatienceMs), 0);
    expect(active_, RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id, kPatienceMs), 0);
    expect(active_, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
  }
  // The CM sees only a QP's number, so these tests need no QP.
  static rdma_conn_param with(const char* private_data = "") {
    static uint32_t number = 0x5000;
    return {.private_data = private_data,
            .private_data_len = static_cast<uint8_t>(std::strlen(private_data)),
            .qp_num = ++number};
  }
  rdma_cm_id* request(rdma_conn_param param = with(), rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = routed(create(active_, space));
    EXPECT_EQ(rdma_connect(id, &param), 0);
    return id;
  }
  rdma_cm_id* accept(rdma_conn_param param = with()) {
    rdma_cm_id* id = expect(passive_, RDMA_CM_EVENT_CONNECT_REQUEST).id;
    EXPECT_EQ(rdma_accept(id, &param), 0);
    return id;
  }
  std::pair<rdma_cm_id*, rdma_cm_id*> establish() {
    listen();
    rdma_cm_id* client = request();
    rdma_cm_id* server = accept();
    expect(active_, RDMA_CM_EVENT_CONNECT_RESPONSE);
    EXPECT_EQ(rdma_establish(client), 0);
    expect(passive_, RDMA_CM_EVENT_ESTABLISHED);
    return {client, server};
  }
  static ibv_qp_attr attributes(rdma_cm_id* id, ibv_qp_state state) {
    ibv_qp_attr attr{.qp_state = state};
    int mask = 0;
    EXPECT_EQ(rdma_init_qp_attr(id, &attr, &mask), 0);
    return attr;
  }

  rdma_event_channel* active_ = rdma_create_event_channel();
  rdma_event_channel* passive_ = rdma_create_event_channel();
  std::vector<rdma_cm_id*> ids_;
  uint16_t port_ = 0x1234;
};

std::string padded(const char* text, size_t size) {
  std::string result(text);
  result.resize(size);
  return result;
}

TEST_F(Cm, ParametersCrossOver) {
  listen();
  rdma_cm_id* client = create(active_);
  EXPECT_EQ(set(client, RDMA_OPTION_ID_TOS, uint8_t{0x68}), 0);
  EXPECT_EQ(set(client, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{21}), 0);
  rdma_conn_param offer = with("hello");
  offer.responder_resources = 3;
  offer.initiator_depth = 5;
  offer.retry_count = 10;
  offer.rnr_retry_count = 4;
  ASSERT_EQ(rdma_connect(routed(client), &offer), 0);

  const Event asked = expect(passive_, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(asked.private_data, padded("hello", 56));
  EXPECT_EQ(asked.param.qp_num, offer.qp_num);
  EXPECT_EQ(asked.param.responder_resources, 5);
  EXPECT_EQ(asked.param.initiator_depth, 3);
  EXPECT_EQ(asked.param.retry_count, 7);
  EXPECT_EQ(port_of(asked.id), port_);
  EXPECT_EQ(ntohs(rdma_get_dst_port(asked.id)), port_of(client));
  rdma_conn_param answer = with("welcome");
  answer.responder_resources = 2;
  answer.initiator_depth = 1;
  answer.rnr_retry_count = 6;
  ASSERT_EQ(rdma_accept(asked.id, &answer), 0);
  EXPECT_EQ(expect(active_, RDMA_CM_EVENT_CONNECT_RESPONSE).private_data, padded("welcome", 196));

  const ibv_qp_attr client_rtr = attributes(client, IBV_QPS_RTR);
  const ibv_qp_attr client_rts = attributes(client, IBV_QPS_RTS);
  const ibv_qp_attr server_rtr = attributes(asked.id, IBV_QPS_RTR);
  const ibv_qp_attr server_rts = attributes(asked.id, IBV_QPS_RTS);
  EXPECT_EQ(client_rtr.dest_qp_num, answer.qp_num);
  EXPECT_EQ(client_rtr.rq_psn & 0xffffff, server_rts.sq_psn);
  EXPECT_EQ(server_rtr.rq_psn & 0xffffff, client_rts.sq_psn);
  EXPECT_EQ(client_rtr.path_mtu, server_rtr.path_mtu);
  EXPECT_EQ(client_rtr.max_dest_rd_atomic, 1);
  EXPECT_EQ(client_rts.max_rd_atomic, 2);
  EXPECT_EQ(client_rts.rnr_retry, 6);
  EXPECT_EQ(server_rts.rnr_retry, 4);
  EXPECT_EQ(client_rts.timeout, 21);
  EXPECT_EQ(server_rtr.ah_attr.grh.traffic_class, 0x68);
}

TEST_F(Cm, TooMuchPrivateDataIsRefused) {
  const std::string text(57, 'x');
  rdma_conn_param param = with(text.c_str());
  EXPECT_EQ(error_of(rdma_connect(routed(create(active_)), &param)), EINVAL);
}

TEST_F(Cm, NoListenerRejects) {
  request();
  EXPECT_EQ(expect(active_, RDMA_CM_EVENT_REJECTED).status, 8);
}

TEST_F(Cm, RejectionCarriesPrivateData) {
  listen();
  request();
  ASSERT_EQ(rdma_reject(expect(passive_, RDMA_CM_EVENT_CONNECT_REQUEST).id, "busy", 4), 0);
  const Event rejected = expect(active_, RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejected.status, 28);
  EXPECT_EQ(rejected.private_data, padded("busy", 148));
}

TEST_F(Cm, DestroyedListenerRejectsAndPurgesItsRequests) {
  rdma_cm_id* listener = listen();
  request();
  ASSERT_TRUE(is_readable(passive_, kPatienceMs));
  destroy(listener);
  EXPECT_FALSE(is_readable(passive_));
  EXPECT_EQ(expect(active_, RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST_F(Cm, ClientThatGivesUpRejectsTheReply) {
  listen();
  rdma_cm_id* client = request();
  accept();
  expect(active_, RDMA_CM_EVENT_CONNECT_RESPONSE);
  destroy(client);
  expect(passive_, RDMA_CM_EVENT_REJECTED);
}

TEST_F(Cm, NotifyStandsInForTheRtu) {
  listen();
  request();
  rdma_cm_id* server = accept();
  EXPECT_EQ(rdma_notify(server, IBV_EVENT_COMM_EST), 0);
  expect(passive_, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(error_of(rdma_notify(server, IBV_EVENT_COMM_EST)), EISCONN);
}

TEST_F(Cm, DisconnectWaitsForThePeerThenLeavesTimeWait) {
  const auto [client, server] = establish();
  ASSERT_EQ(rdma_disconnect(client), 0);
  expect(passive_, RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_FALSE(is_readable(active_));
  ASSERT_EQ(rdma_disconnect(server), 0);
  expect(active_, RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(rdma_disconnect(client), 0);
  expect(active_, RDMA_CM_EVENT_TIMEWAIT_EXIT);
  expect(passive_, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_F(Cm, MigrationTakesWaitingEvents) {
  const auto [client, server] = establish();
  destroy(client);
  ASSERT_TRUE(is_readable(passive_, kPatienceMs));
  ASSERT_EQ(rdma_migrate_id(server, active_), 0);
  EXPECT_FALSE(is_readable(passive_));
  EXPECT_EQ(expect(active_, RDMA_CM_EVENT_DISCONNECTED).id, server);
}

TEST_F(Cm, DatagramServiceCanRefuse) {
  request(with(), RDMA_PS_UDP);
  EXPECT_EQ(expect(active_, RDMA_CM_EVENT_UNREACHABLE).status, 1);
  listen(RDMA_PS_UDP);
  request(with("who"), RDMA_PS_UDP);
  const Event asked = expect(passive_, RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_EQ(asked.private_data, padded("who", 180));
  ASSERT_EQ(rdma_reject(asked.id, "no", 2), 0);
  const Event refused = expect(active_, RDMA_CM_EVENT_UNREACHABLE);
  EXPECT_EQ(refused.status, 2);
  EXPECT_EQ(refused.private_data, padded("no", 136));
}

TEST_F(Cm, PortsAreExclusiveWithinASpace) {
  rdma_cm_id* first = create(active_);
  ASSERT_EQ(bind(first, own_address, port_), 0);
  EXPECT_NE(first->verbs, nullptr);
  EXPECT_EQ(bind(create(active_), own_address, port_), EADDRINUSE);
  EXPECT_NE(bind(create(active_), "::", port_), 0);
  EXPECT_EQ(bind(create(active_, RDMA_PS_UDP), own_address, port_), 0);
  EXPECT_EQ(bind(first, own_address, port_ + 1), EINVAL);
  destroy(first);
  EXPECT_EQ(bind(create(active_), own_address, port_), 0);
  EXPECT_NE(bind(create(active_), "203.0.113.1", 0), 0);
}

TEST_F(Cm, ReusedPortHasNoListener) {
  rdma_cm_id* ids[] = {create(active_), create(active_)};
  for (rdma_cm_id* id : ids) {
    EXPECT_EQ(set(id, RDMA_OPTION_ID_REUSEADDR, 1), 0);
    EXPECT_EQ(bind(id, own_address, port_), 0);
  }
  EXPECT_EQ(error_of(rdma_listen(ids[0], 1)), EADDRINUSE);
  destroy(ids[1]);
  EXPECT_EQ(rdma_listen(ids[0], 1), 0);
}

TEST_F(Cm, FamiliesShareAPortOnlyIfAsked) {
  rdma_cm_id* ipv6 = create(active_);
  EXPECT_EQ(set(ipv6, RDMA_OPTION_ID_AFONLY, 1), 0);
  EXPECT_EQ(bind(ipv6, "::", port_), 0);
  EXPECT_EQ(ipv6->verbs, nullptr);
  EXPECT_EQ(bind(create(active_), "0.0.0.0", port_), 0);
  EXPECT_EQ(set(ipv6, RDMA_OPTION_ID_TOS, 1), EINVAL);
  EXPECT_EQ(set(ipv6, 99, 1), ENOSYS);
}

TEST_F(Cm, WaitingHonoursSignalsAndNonBlocking) {
  static std::atomic<int> error;
  const auto wait = [](void* channel) -> void* {
    rdma_cm_event* event = nullptr;
    error = error_of(rdma_get_cm_event(static_cast<rdma_event_channel*>(channel), &event));
    return nullptr;
  };
  struct sigaction action {};
  action.sa_handler = [](int) {};
  sigaction(SIGUSR1, &action, nullptr);
  pthread_t thread{};
  pthread_create(&thread, nullptr, wait, active_);
  for (; error == 0; std::this_thread::yield()) pthread_kill(thread, SIGUSR1);
  pthread_join(thread, nullptr);
  EXPECT_EQ(error, EINTR);

  fcntl(active_->fd, F_SETFL, O_NONBLOCK);
  wait(active_);
  EXPECT_EQ(error, EAGAIN);
}

TEST_F(Cm, EachWaitingThreadGetsAnEvent) {
  const auto take = [this] {
    rdma_cm_event* event = nullptr;
    ASSERT_EQ(rdma_get_cm_event(active_, &event), 0);
    rdma_ack_cm_event(event);
  };
  for (int round = 0; round < 20; ++round) {
    const std::jthread threads[] = {std::jthread(take), std::jthread(take), std::jthread(take)};
    for (size_t i = 0; i < std::size(threads); ++i) {
      rdma_resolve_addr(create(active_), nullptr, Address(own_address, 1).get(), kPatienceMs);
    }
  }
  EXPECT_FALSE(is_readable(active_));
}

// The kernel takes the event back, and leaves the thread blocked.
TEST_F(Cm, BeyondTheKernelThreadThatPolledGetsTheEventOfAnIdBeingDestroyed) {
  rdma_cm_id* id = create(active_);
  std::atomic<bool> has_polled = false;
  std::jthread reader([&] {
    rdma_resolve_addr(id, nullptr, Address(own_address, 1).get(), kPatienceMs);
    expect(active_, RDMA_CM_EVENT_ADDR_RESOLVED);
    rdma_resolve_route(id, kPatienceMs);
    EXPECT_TRUE(is_readable(active_, kPatienceMs));
    has_polled = true;
    has_polled.notify_one();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    ASSERT_TRUE(is_readable(active_));
    // It may read as an error, if the id goes before the library has asked about the route.
    rdma_cm_event* event = nullptr;
    ASSERT_EQ(rdma_get_cm_event(active_, &event), 0);
    rdma_ack_cm_event(event);
  });
  has_polled.wait(false);
  destroy(id);
}

// The kernel would fail that read with EBADF.
TEST_F(Cm, BeyondTheKernelRunningReaderGetsBackBeforeItsChannelIsClosed) {
  using Clock = std::chrono::steady_clock;
  static std::atomic<int> events;
  static std::atomic<bool> has_failed;
  const auto read_events = [](void* channel) -> void* {
    rdma_cm_event* event = nullptr;
    while (rdma_get_cm_event(static_cast<rdma_event_channel*>(channel), &event) == 0) {
      rdma_ack_cm_event(event);
      ++events;
      for (const auto end = Clock::now() + std::chrono::milliseconds(1); Clock::now() < end;)
        continue;
    }
    has_failed = true;
    return nullptr;
  };
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_event_channel copy = *channel;  // which outlives it
  pthread_t thread{};
  pthread_create(&thread, nullptr, read_events, &copy);
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  rdma_cm_id* id = create(channel);
  rdma_resolve_addr(id, nullptr, Address(own_address, 1).get(), kPatienceMs);
  for (int spins = 0; events == 0 && spins < kPatienceMs * 1000; ++spins) std::this_thread::yield();
  destroy(id);
  rdma_destroy_event_channel(channel);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_FALSE(has_failed);
  pthread_cancel(thread);
  pthread_join(thread, nullptr);
}

TEST_F(Cm, DestroyingAnIdTakesBackAnEventThatAnotherThreadNeverReads) {
  rdma_cm_id* id = create(active_);
  std::jthread([&] { routed(create(active_)); }).join();
  rdma_resolve_addr(id, nullptr, Address(own_address, 1).get(), kPatienceMs);
  ASSERT_TRUE(is_readable(active_, kPatienceMs));
  destroy(id);
  EXPECT_FALSE(is_readable(active_));
}

TEST_F(Cm, ChildCannotUseItsParentsChannelButCanMakeItsOwn) {
  const auto [client, server] = establish();
  const pid_t child = fork();
  if (child == 0) {
    const bool is_refused = error_of(rdma_disconnect(client)) == EACCES;
    close(active_->fd);
    rdma_cm_id* id = create(rdma_create_event_channel());
    _exit(is_refused && bind(id, "::", port_) != 0 && bind(id, "::", 0) == 0 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_FALSE(is_readable(passive_));
  ASSERT_EQ(rdma_disconnect(server), 0);
  expect(active_, RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc != 2) return 2;
  own_address = argv[1];
  return RUN_ALL_TESTS();
}
