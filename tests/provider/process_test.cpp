// Living in someone else's process: fork, and leaving nothing behind.
#include <dirent.h>
#include <infiniband/urocedv.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "tests/provider/fixture.h"

namespace uroce::test {
namespace {

struct Process : Provider {
  // Whether a child that runs `body` ends with no failure.
  template <typename Body>
  static bool in_child(Body body) {
    const pid_t child = fork();
    if (child == 0) {
      body();
      std::fflush(nullptr);
      _exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
  }

  static bool carries_traffic(const Rig& rig, ibv_qp* qp) {
    if (rig.receive(qp, 1) != 0 || rig.send(qp, 2) != 0) return false;
    const auto completions = await(qp->send_cq, 2);
    return completions[0].status == IBV_WC_SUCCESS && completions[1].status == IBV_WC_SUCCESS;
  }
};

int count_entries(const char* path) {
  dirent** entries = nullptr;
  const int count = scandir(path, &entries, nullptr, nullptr);
  for (int i = 0; i < count; ++i) std::free(entries[i]);
  std::free(static_cast<void*>(entries));
  return count;
}

TEST_F(Process, AChildCannotUseOrDisturbWhatItInherits) {
  ibv_comp_channel* channel = ibv_create_comp_channel(context);
  cq = make_cq(16, channel);
  ibv_qp* qp = make_loop();
  ASSERT_EQ(ibv_req_notify_cq(cq, 0), 0);
  ASSERT_TRUE(carries_traffic(*this, qp));
  ASSERT_TRUE(is_readable(channel->fd, kPatienceMs));

  ibv_cq* source = nullptr;
  void* cookie = nullptr;
  EXPECT_TRUE(in_child([&] {
    ibv_wc wc{};
    ibv_async_event event{};
    EXPECT_EQ(send(qp, 3), EIO);
    EXPECT_EQ(receive(qp, 4), EIO);
    EXPECT_EQ(move(qp, IBV_QPS_ERR), EIO);
    EXPECT_LT(ibv_poll_cq(cq, 1, &wc), 0);
    EXPECT_EQ(ibv_get_cq_event(channel, &source, &cookie), -1);
    EXPECT_EQ(ibv_get_async_event(context, &event), -1);
    EXPECT_EQ(failure(ibv_reg_mr(pd, &wc, 1, 0)), EIO);
    EXPECT_EQ(ibv_destroy_qp(qp) + ibv_destroy_cq(cq) + ibv_destroy_comp_channel(channel) +
                  ibv_dereg_mr(mr) + ibv_dealloc_pd(pd) + ibv_close_device(context),
              0);
  }));

  ASSERT_TRUE(is_readable(channel->fd));
  ASSERT_EQ(ibv_get_cq_event(channel, &source, &cookie), 0);
  ibv_ack_cq_events(source, 1);
  EXPECT_TRUE(carries_traffic(*this, qp));
  EXPECT_EQ(ibv_destroy_qp(qp) + ibv_destroy_cq(cq) + ibv_destroy_comp_channel(channel), 0);
}

TEST_F(Process, AChildOpensItsOwnDeviceWhileTheParentIsBusy) {
  ibv_qp* qp = make_loop();
  std::atomic<bool> stop = false;
  std::thread busy([&] {
    while (!stop) {
      EXPECT_TRUE(carries_traffic(*this, qp));
      EXPECT_EQ(ibv_destroy_cq(make_cq()), 0);
    }
  });
  for (int round = 0; round < 10; ++round) {
    EXPECT_TRUE(in_child([&] {
      EXPECT_EQ(send(qp, 0), EIO);
      const Rig own;
      EXPECT_TRUE(carries_traffic(own, own.make_loop()));
    }));
  }
  stop = true;
  busy.join();
}

// This bites when the test is run with RDMAV_FORK_SAFE set.
TEST_F(Process, AChildKeepsRegisteredMemory) {
  std::vector<char> moved(100'000, 'm');
  ibv_mr* region = ibv_reg_mr(pd, buffer.data(), buffer.size(), 0);
  ASSERT_EQ(
      ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, moved.data(), moved.size(), 0),
      0);
  buffer[0] = 'b';
  EXPECT_TRUE(in_child([&] {
    EXPECT_EQ(buffer[0], 'b');
    EXPECT_EQ(moved[50'000], 'm');
  }));
  EXPECT_EQ(ibv_dereg_mr(region), 0);
}

TEST_F(Process, RunningOutOfDescriptorsIsAnError) {
  rlimit saved{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &saved), 0);
  const rlimit none{0, saved.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  const int error = failure(ibv_create_comp_channel(context));
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &saved), 0);
  EXPECT_EQ(error, EMFILE);
  EXPECT_TRUE(carries_traffic(*this, make_loop()));
}

TEST_F(Process, ALimitOnFileSizeIsAnErrorAndNoSignal) {
  EXPECT_TRUE(in_child([&] {
    const Rig own;
    const rlimit small{1 << 20, 1 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
    EXPECT_EQ(failure(urocedv_alloc_buf(own.context, 2 << 20)), EFBIG);
  }));
  EXPECT_TRUE(in_child([&] {
    const rlimit small{1 << 20, 1 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
    EXPECT_EQ(failure(ibv_open_device(context->device)), EFBIG);
  }));
}

TEST_F(Process, ARawCloseOfTheDevicesDescriptorIsAFatalEvent) {
  EXPECT_TRUE(in_child([&] {
    const Rig own;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      if (std::filesystem::read_symlink(entry) != "anon_inode:[eventfd]") continue;
      syscall(SYS_close, std::stoi(entry.path().filename()));
    }
    ibv_async_event event{};
    ASSERT_TRUE(is_readable(own.context->async_fd, kPatienceMs));
    ASSERT_EQ(ibv_get_async_event(own.context, &event), 0);
    EXPECT_EQ(event.event_type, IBV_EVENT_DEVICE_FATAL);
  }));
}

TEST(LastClose, LeavesNoDescriptor) {
  const auto use_device = [] {
    const Rig rig;
    rig.make_loop();
    EXPECT_EQ(ibv_destroy_comp_channel(ibv_create_comp_channel(rig.context)), 0);
  };
  use_device();  // the shim keeps what it needs to show the device
  const int before = count_entries("/proc/self/fd");
  for (int round = 0; round < 3; ++round) use_device();
  EXPECT_EQ(count_entries("/proc/self/fd"), before);
}

}  // namespace
}  // namespace uroce::test
