// Memory, address space or descriptors run out at each point of each verb. The verb fails with
// the right error, or else works; and it works once there is enough again.
#include <dlfcn.h>
#include <infiniband/urocedv.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/faults/support.h"

namespace {

// How many more allocations this thread may make, or -1.
thread_local int allowance = -1;

bool may_allocate() { return allowance < 0 || (allowance > 0 && allowance-- > 0); }

}  // namespace

[[gnu::visibility("default")]] void* operator new(size_t size) {
  void* memory = may_allocate() ? std::malloc(size) : nullptr;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::visibility("default")]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::visibility("default")]] void operator delete(void* memory, size_t) noexcept {
  std::free(memory);
}

extern "C" [[gnu::visibility("default")]] void* mmap64(void* at, size_t size, int rights, int flags,
                                                       int fd, off64_t offset) noexcept {
  static auto* const next = reinterpret_cast<decltype(&mmap64)>(dlsym(RTLD_NEXT, "mmap64"));
  if (may_allocate()) return next(at, size, rights, flags, fd, offset);
  errno = ENOMEM;
  return MAP_FAILED;
}

namespace verbs_test {
namespace {

void ration_memory(int count) { allowance = count; }

void ration_descriptors(int count) {
  static std::vector<int> ballast;
  static rlimit64 usual = [] {
    rlimit64 limit{};
    getrlimit64(RLIMIT_NOFILE, &limit);
    return limit;
  }();
  for (const int fd : std::exchange(ballast, {})) close(fd);
  const rlimit64 low{200, usual.rlim_max};
  ok(setrlimit64(RLIMIT_NOFILE, count < 0 ? &usual : &low));
  if (count < 0) return;
  for (int fd = 0; (fd = dup(STDIN_FILENO)) >= 0;) ballast.push_back(fd);
  for (; count > 0 && !ballast.empty(); --count, ballast.pop_back()) close(ballast.back());
}

// Each round allows a little more. It counts the calls that were refused.
class Famine {
 public:
  Famine(void (*ration)(int), int error) : ration_(ration), error_(error) {}

  template <typename Call>
  void succeed(Call call, Where where = Where()) {
    for (int count = 0; count < 2000; ++count, ++refusals) {
      ration_(count);
      const int error = call();
      ration_(-1);
      if (error == 0) {
        has_succeeded_ = true;
        return;
      }
      // libibverbs has errors of its own for a device node that it cannot reach.
      if (has_succeeded_ && error != error_) give_up("failed with " + std::to_string(error), where);
    }
    give_up("it never succeeds");
  }
  template <typename Call>
  auto* make(Call call, Where where = Where()) {
    decltype(call()) object = nullptr;
    succeed([&] { return (object = call()) != nullptr ? 0 : errno; }, where);
    return object;
  }

  int refusals = 0;

 private:
  void (*ration_)(int);
  int error_;
  bool has_succeeded_ = false;
};

class Starvation : public VerbsTest {
 protected:
  // In a child, which has no driver, lane or socket yet.
  void check_making(Famine famine) {
    expect_success_of(start_child([&] {
      ibv_device** devices = ibv_get_device_list(nullptr);
      const size_t descriptors = open_descriptors().size();
      const int directories = count_mappings("uroce-directory");
      ibv_context* opened = famine.make([&] { return ibv_open_device(devices[0]); });
      ibv_pd* domain = famine.make([&] { return ibv_alloc_pd(opened); });
      auto* channel = famine.make([&] { return ibv_create_comp_channel(opened); });
      ibv_cq* cq = famine.make([&] { return ibv_create_cq(opened, 9, nullptr, channel, 0); });
      ibv_srq_init_attr shared{.attr = {9, 1}};
      ibv_srq* srq = famine.make([&] { return ibv_create_srq(domain, &shared); });
      ibv_qp_init_attr init{nullptr, cq, cq, srq, {9, 0, 1}, IBV_QPT_UD};
      ibv_qp* qp = famine.make([&] { return ibv_create_qp(domain, &init); });
      void* memory = famine.make([&] { return urocedv_alloc_buf(opened, kKiB); });
      famine.make([&] { return ibv_reg_mr(domain, memory, kKiB, kFullAccess); });
      ibv_ah_attr route = route_to(gid);
      famine.make([&] { return ibv_create_ah(domain, &route); });
      famine.succeed([&] { return ibv_destroy_qp(qp); });
      famine.succeed([&] { return ibv_destroy_cq(cq); });
      ok(ibv_destroy_comp_channel(channel));
      ok(ibv_close_device(opened));
      EXPECT_GT(famine.refusals, 5);
      EXPECT_EQ(open_descriptors().size(), descriptors);
      EXPECT_EQ(count_mappings("uroce-directory"), directories);
    }));
  }

  // Two strangers meet while one or the other is short, and must finish once it is not.
  void check_connecting(void (*ration)(int), int most) {
    for (int count = 0; count < 2 * most && !HasFailure(); ++count) {
      expect_success_of(fork_session([&](Session& session) {
        const Buffer& source = session.make_source(100 * kKiB);
        const Buffer& sink = session.make_sink(source.size);
        Qp qp = session.make_qp();
        qp.other_qpn = session.exchange(qp.verbs->qp_num);
        session.bring_up(qp, {.state = IBV_QPS_INIT});
        qp.receive(0, {sink.whole()});
        const std::vector<Work> send{{IBV_WR_SEND, {source.whole()}}};
        const bool is_short = settings.requester == (count % 2 == 0);
        if (is_short) ration(count / 2);
        connect_and_post(session, qp, send, ration);
        usleep(3000);
        ration(-1);
        qp.send_cq.expect(0);
        qp.recv_cq.expect(0);
        EXPECT_TRUE(sink.holds(0, sink.size));
      }));
    }
  }

  static void connect_and_post(Session& session, const Qp& qp, const std::vector<Work>& send,
                               void (*ration)(int)) {
    const auto or_with_plenty = [&](const auto& call) {
      try {
        call();
      } catch (const std::exception&) {
        ration(-1);
        call();
      }
    };
    or_with_plenty([&] { session.bring_up(qp, {.timeout = 16}); });
    session.meet();
    or_with_plenty([&] { ok(qp.try_post(send)); });
  }
};

TEST_F(Starvation, OfMemoryWhileMakingObjects) { check_making({ration_memory, ENOMEM}); }
TEST_F(Starvation, OfDescriptorsWhileMakingObjects) { check_making({ration_descriptors, EMFILE}); }
TEST_F(Starvation, OfMemoryWhileConnecting) { check_connecting(ration_memory, 8); }
TEST_F(Starvation, OfDescriptorsWhileConnecting) { check_connecting(ration_descriptors, 8); }

}  // namespace
}  // namespace verbs_test
