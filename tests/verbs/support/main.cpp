// Usage: verbs_tests [--gid=INDEX] [--extended] [--busy] [--deny-direct-copy] [SERVER]
// Two copies run the same cases. The one that is given the other's IPv4 address is the requester.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <optional>
#include <string>

#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

Settings run_settings;
std::optional<Channel> run_channel;

// As Yama does on Ubuntu, and as many containers do.
void deny_direct_copy() {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
  };
  const sock_fprog program{std::size(filter), filter};
  ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
  if (process_vm_writev(getpid(), nullptr, 0, nullptr, 0, 0) == 0) give_up("still allowed");
}

void start(const std::vector<std::string>& words) {
  std::string server;
  for (const std::string& word : words) {
    if (word.starts_with("--gid=")) {
      run_settings.gid_index = std::stoi(word.substr(word.find('=') + 1));
    } else if (word == "--extended") {
      run_settings.extended = true;
    } else if (word == "--busy") {
      run_settings.busy = true;
    } else if (word == "--deny-direct-copy") {
      deny_direct_copy();
    } else {
      server = word;
    }
  }
  run_settings.requester = !server.empty();
  run_channel.emplace(server);
}

}  // namespace

VerbsTest::VerbsTest() : Session(run_settings, *run_channel) {}

}  // namespace verbs_test

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  testing::InitGoogleTest(&argc, argv);
  if (!GTEST_FLAG_GET(list_tests)) verbs_test::start({argv + 1, argv + argc});
  return RUN_ALL_TESTS();
}
