// Streams writes, sends, atomics and reads to a passive server, and checks every byte.
//   stream_check server ADDRESS            serves until it is killed
//   stream_check client ADDRESS QPS ROUNDS
#include <rdma/rdma_verbs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <random>
#include <vector>

namespace {

constexpr uint32_t kMaxRounds = 256;
constexpr uint32_t kWrites[] = {1, 7, 1024, 1025, 8, 8, 8, 8, 8, 4096, 70001, 300000};
constexpr uint32_t kSize = 512 << 10;  // a send fills what the writes leave

constexpr uint32_t kWritten = [] {
  uint32_t sum = 0;
  for (const uint32_t length : kWrites) sum += length;
  return sum;
}();

struct Memory {
  uint64_t counter;
  char data[kSize];
  char copy[kSize];
};

struct Window {
  uint64_t address;
  uint32_t key;
};

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "stream_check: %s (errno: %m)\n", what);
  std::exit(1);
}

rdma_cm_id* make_endpoint(const char* address, int flags) {
  const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* found = nullptr;
  require(rdma_getaddrinfo(address, "7471", &hints, &found) == 0, "cannot resolve the address");
  ibv_qp_init_attr qp{.cap = {32, kMaxRounds, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  rdma_cm_id* id = nullptr;
  require(rdma_create_ep(&id, found, nullptr, &qp) == 0, "cannot make an endpoint");
  rdma_freeaddrinfo(found);
  return id;
}

struct Connection {
  explicit Connection(rdma_cm_id* endpoint)
      : id(endpoint),
        mr(ibv_reg_mr(id->pd, &memory, sizeof memory,
                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                          IBV_ACCESS_REMOTE_ATOMIC)) {
    require(mr != nullptr, "cannot register memory");
  }
  ~Connection() {
    ibv_dereg_mr(mr);
    rdma_destroy_ep(id);
  }

  void post(ibv_wr_opcode opcode, void* local, uint32_t length, size_t offset) const {
    ibv_sge sge{reinterpret_cast<uintptr_t>(local), length, mr->lkey};
    ibv_send_wr wr{.sg_list = &sge, .num_sge = 1, .opcode = opcode};
    if (opcode == IBV_WR_RDMA_READ) wr.send_flags = IBV_SEND_SIGNALED;
    wr.wr.rdma = {peer.address + offset, peer.key};
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) wr.wr.atomic = {peer.address, 1, 0, peer.key};
    ibv_send_wr* bad = nullptr;
    require(ibv_post_send(id->qp, &wr, &bad) == 0, "cannot post");
  }

  void start_round(std::mt19937_64& random) {
    for (uint32_t at = 0; at < kSize; at += 8) {
      const uint64_t word = random();
      std::memcpy(memory.data + at, &word, 8);
    }
    uint32_t at = 0;
    for (const uint32_t length : kWrites) {
      post(IBV_WR_RDMA_WRITE, memory.data + at, length, offsetof(Memory, data) + at);
      at += length;
    }
    post(IBV_WR_ATOMIC_FETCH_AND_ADD, &memory.counter, 8, 0);
    post(IBV_WR_SEND, memory.data + at, kSize - at, 0);
    post(IBV_WR_RDMA_READ, memory.copy, kSize, offsetof(Memory, data));
  }

  void check_round(uint64_t round) const {
    ibv_wc wc{};
    require(rdma_get_send_comp(id, &wc) == 1, "no completion");
    require(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
    require(memory.counter == round, "an atomic was lost or doubled");
    require(std::memcmp(memory.data, memory.copy, kSize) == 0, "the data differs");
  }

  rdma_cm_id* id;
  Memory memory{};
  ibv_mr* mr;
  Window peer{};
};

constexpr rdma_conn_param kParameters{
    .responder_resources = 8, .initiator_depth = 8, .retry_count = 7, .rnr_retry_count = 0};

[[noreturn]] void serve(const char* address) {
  rdma_cm_id* listener = make_endpoint(address, RAI_PASSIVE);
  require(rdma_listen(listener, 64) == 0, "cannot listen");
  std::puts("listening");
  std::fflush(stdout);
  for (std::list<Connection> connections;;) {
    rdma_cm_id* id = nullptr;
    require(rdma_get_request(listener, &id) == 0, "no request");
    Connection& added = connections.emplace_back(id);
    for (uint32_t round = 0; round < kMaxRounds; ++round) {
      require(rdma_post_recv(id, nullptr, added.memory.data + kWritten, kSize - kWritten,
                             added.mr) == 0,
              "cannot post a receive");
    }
    const Window window{reinterpret_cast<uintptr_t>(&added.memory), added.mr->rkey};
    rdma_conn_param parameters = kParameters;
    parameters.private_data = &window;
    parameters.private_data_len = sizeof window;
    require(rdma_accept(id, &parameters) == 0, "cannot accept");
  }
}

void stream(const char* address, int qps, uint32_t rounds) {
  std::list<Connection> connections;
  while (qps-- > 0) {
    Connection& added = connections.emplace_back(make_endpoint(address, 0));
    rdma_conn_param parameters = kParameters;
    require(rdma_connect(added.id, &parameters) == 0, "cannot connect");
    std::memcpy(&added.peer, added.id->event->param.conn.private_data, sizeof added.peer);
  }
  std::puts("connected");
  std::fflush(stdout);
  std::getchar();  // so that a test can start its faults, or all of its clients, now

  std::mt19937_64 random(getpid());
  for (uint32_t round = 0; round < std::min(rounds, kMaxRounds); ++round) {
    for (Connection& connection : connections) connection.start_round(random);
    for (const Connection& connection : connections) connection.check_round(round);
  }
  std::puts("checked");
  std::fflush(stdout);
  std::getchar();  // so that it can read the counters
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 3) serve(argv[2]);
  require(argc == 5, "wrong arguments");
  stream(argv[2], std::atoi(argv[3]), std::atoi(argv[4]));
}
