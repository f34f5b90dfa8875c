#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "bench/cases.h"
#include "bench/endpoint.h"

namespace uroce::bench {
namespace {

constexpr uint32_t kRounds = 200000;

// Seconds for one of `count` calls, after a tenth as many to warm up.
template <typename Call>
double time_each(uint32_t count, Call call) {
  for (uint32_t i = 0; i < count / 10; ++i) call();
  const double start = seconds();
  for (uint32_t i = 0; i < count; ++i) call();
  return (seconds() - start) / count;
}

void one_sided(const Endpoint& own, const Card& peer, ibv_wr_opcode opcode, uint32_t size) {
  ibv_sge sge{reinterpret_cast<uintptr_t>(own.buffer) + Endpoint::kBufferSize / 2, size,
              own.mr->lkey};
  ibv_send_wr wr{.sg_list = &sge, .num_sge = 1, .opcode = opcode};
  wr.wr.rdma = {peer.address, peer.rkey};
  own.post(wr);
  ibv_wc completions[32];
  while (own.poll(completions) == 0) continue;
}

double empty_poll(const Endpoint& own) {
  ibv_wc completions[32];
  return 1e9 * time_each(20 * kRounds, [&] { own.poll(completions); });
}

double resident_kibibytes() {
  FILE* file = std::fopen("/proc/self/statm", "r");
  double pages = 0;
  require(file != nullptr && std::fscanf(file, "%*f %lf", &pages) == 1, "/proc/self/statm");
  std::fclose(file);
  return pages * getpagesize() / 1024;
}

double cpu_seconds() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

template <typename Work>
double in_pair(const Shape& shape, Work work) {
  Team team(2, shape.qps);
  return team.run([&](uint32_t rank) {
    pin(rank);
    const Endpoint own(shape);
    team.pair_up(rank, own);
    return work(rank, own, team.card(1 - rank, 0));
  });
}

}  // namespace

// Half of a round trip, each side spinning on its buffer's last byte, as ib_write_lat does.
double mapped_write_latency(uint32_t size) {
  return in_pair({.mappable = true}, [&](uint32_t rank, const Endpoint& own, const Card& peer) {
    char turn = 0;
    const auto await = [&] {
      while (__atomic_load_n(own.buffer + size - 1, __ATOMIC_ACQUIRE) != turn) continue;
    };
    return 0.5e6 * time_each(kRounds, [&] {
             own.buffer[Endpoint::kBufferSize / 2 + size - 1] = ++turn;
             if (rank == 1) await();
             one_sided(own, peer, IBV_WR_RDMA_WRITE, size);
             if (rank == 0) await();
           });
  });
}

double mapped_read_latency(uint32_t size) {
  return in_pair({.mappable = true}, [&](uint32_t rank, const Endpoint& own, const Card& peer) {
    return rank == 0
               ? 1e6 * time_each(kRounds, [&] { one_sided(own, peer, IBV_WR_RDMA_READ, size); })
               : 0;
  });
}

// The same ping-pong with the bare system call, which is the floor for heap memory.
double process_vm_write(uint32_t size) {
  std::vector<char> inbox(size);
  std::vector<char> outbox(size);
  Team team(2, 1);
  return team.run([&](uint32_t rank) {
    pin(rank);
    team.card(rank, 0).address = getpid();
    team.meet();
    const auto peer = static_cast<pid_t>(team.card(1 - rank, 0).address);
    const iovec local{outbox.data(), size};
    const iovec remote{inbox.data(), size};
    const auto await = [&] {
      while (__atomic_load_n(&inbox.back(), __ATOMIC_ACQUIRE) != outbox.back()) continue;
    };
    return 0.5e6 * time_each(kRounds / 4, [&] {
             ++outbox.back();
             if (rank == 1) await();
             require(process_vm_writev(peer, &local, 1, &remote, 1, 0) > 0, "process_vm_writev");
             if (rank == 0) await();
           });
  });
}

double register_mebibytes(uint32_t count) {
  const Endpoint own({});
  const size_t size = size_t{count} << 20;
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  require(memory != MAP_FAILED, "mmap");
  return 1e6 * time_each(9, [&] {
           require(ibv_reg_mr(own.pd, memory, size, +IBV_ACCESS_LOCAL_WRITE) != nullptr,
                   "ibv_reg_mr");
         });
}

double empty_poll_with_qps(uint32_t qps) {
  return in_pair({.qps = qps, .depth = 4}, [](uint32_t rank, const Endpoint& own, const Card&) {
    return rank == 0 ? empty_poll(own) : 0;
  });
}

double empty_poll_with_peers(uint32_t peers) {
  Team team(peers + 1, peers);
  return team.run([&](uint32_t rank) {
    const Endpoint own({.qps = rank == 0 ? peers : 1, .depth = 4});
    for (size_t qp = 0; qp < own.qps.size(); ++qp) team.card(rank, qp) = own.card(qp);
    team.meet();
    for (uint32_t qp = 0; qp < own.qps.size(); ++qp) {
      own.connect(qp, rank == 0 ? team.card(qp + 1, 0) : team.card(0, rank - 1));
    }
    team.meet();
    if (rank != 0) one_sided(own, team.card(0, 0), IBV_WR_RDMA_WRITE, 8);
    team.meet();
    return rank == 0 ? empty_poll(own) : 0;
  });
}

// To a descriptor that is not open, so that the kernel's part is as small as it can be.
double write_call(uint32_t calls) {
  return 1e9 * time_each(calls, [] { require(write(999, "", 0) < 0, "write"); });
}

double qp_memory(uint32_t qps) {
  Team team(2, qps);
  return team.run([&](uint32_t rank) {
    const Endpoint first({});
    const double before = resident_kibibytes();
    const Endpoint own({.qps = qps, .depth = 4});
    team.pair_up(rank, own);
    return (resident_kibibytes() - before) / qps;
  });
}

double idle_load(uint32_t duration) {
  return in_pair({}, [&](uint32_t, const Endpoint& own, const Card& peer) {
    one_sided(own, peer, IBV_WR_RDMA_WRITE, 8);
    const double before = cpu_seconds();
    sleep(duration);
    return 100 * (cpu_seconds() - before) / duration;
  });
}

}  // namespace uroce::bench
