// A program closes descriptors that it did not open, and then opens files of its own.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/faults/support.h"

namespace verbs_test {
namespace {

constexpr int kFirstFree = 3;
constexpr int kLastTried = 1023;

// Files that show any write, read or close.
class Bait {
 public:
  ~Bait() {
    for (const int file : files_) close(file);
  }
  void add(int count) {
    while (count-- > 0) files_.push_back(make());
  }
  void try_to_add_at(int number) {
    const int file = make();
    if (dup2(file, number) == number) {
      files_.push_back(number);
    } else {
      EXPECT_EQ(errno, EBUSY);
    }
    if (file != number) close(file);
  }
  void check() const {
    for (const int file : files_) {
      char text[8]{};
      EXPECT_EQ(lseek(file, 0, SEEK_CUR), 0) << file;
      EXPECT_EQ(pread(file, text, sizeof text, 0), 4) << file;
      EXPECT_STREQ(text, "bait") << file;
    }
  }

 private:
  static int make() {
    const int file = memfd_create("bait", 0);
    if (pwrite(file, "bait", 4, 0) != 4) give_up("cannot make a file");
    return file;
  }

  std::vector<int> files_;
};

// The connection between the two ends is a uroce::Fd, so it is sheltered as the device's are.
class Closing : public VerbsTest {
 protected:
  void check(const std::function<void(Bait&)>& close_all) {
    Bait bait;
    Session session(settings, channel_);
    Traffic before(session);
    before.exchange(3);
    close_all(bait);
    before.exchange(20);
    Traffic(session).exchange(3);
    EXPECT_EQ(ibv_create_comp_channel(session.context), nullptr);
    session.finish(HasFailure());
    bait.check();
  }

  void check_closing(void (*close_all)()) {
    check([&](Bait& bait) {
      const int own = fcntl(STDIN_FILENO, F_DUPFD, 900);
      close_all();
      EXPECT_EQ(fcntl(own, F_GETFD), -1);
      EXPECT_EQ(fcntl(kFirstFree, F_GETFD), -1);
      bait.add(700);
    });
  }

 private:
  Channel channel_ = another_channel();
};

TEST_F(Closing, InALoop) {
  check_closing([] {
    for (int fd = kFirstFree; fd <= kLastTried; ++fd) ::close(fd);
  });
}

TEST_F(Closing, ARange) {
  check_closing([] { ok(close_range(kFirstFree, ~0U, 0)); });
}

TEST_F(Closing, AllFromANumber) {
  check_closing([] { closefrom(kFirstFree); });
}

TEST_F(Closing, ByDup2) {
  check([](Bait& bait) {
    for (int fd = kFirstFree; fd < 700; ++fd) bait.try_to_add_at(fd);
  });
}

TEST_F(Closing, TheStandardOnesLeavesTheirNumbersFree) {
  const int input = dup(STDIN_FILENO);
  ::close(STDIN_FILENO);
  Traffic(*this).exchange(3);
  EXPECT_EQ(dup(input), STDIN_FILENO);
  ::close(input);
}

// The shim cannot see this, so the device is lost. The program's files must still be safe.
TEST_F(Closing, ByARawSystemCall) {
  expect_success_of(fork_session([](Session& session) {
    Traffic traffic(session, kImpatient);
    session.meet();
    ok(static_cast<int>(syscall(SYS_close_range, kFirstFree, ~0U, 0)));
    Bait bait;
    bait.add(400);
    for (int i = 0; i < 8; ++i) traffic.qp.post({});
    traffic.qp.move_to(IBV_QPS_ERR);
    for (int i = 0; i < 8; ++i) traffic.qp.send_cq.next();
    session.close();
    bait.check();
    _exit(HasFailure() ? 1 : 0);
  }));
}

}  // namespace
}  // namespace verbs_test
