// `uroce doctor`: what on this host would stop uroce or slow it, and how to mend each.
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "common/error.h"
#include "device/limits.h"
#include "device/wire/socket.h"
#include "tools/commands.h"
#include "tools/environment.h"
#include "tools/ports.h"

namespace uroce::tools {
namespace {

enum class Verdict : uint8_t { kGood, kWarning, kFailure };

struct Finding {
  Verdict verdict;
  std::string text;
};

template <typename Action>
pid_t start_child(Action action) {
  std::fflush(stdout);
  const pid_t child = checked(fork(), "start a process");
  if (child == 0) _exit(action());
  return child;
}

int status_of(pid_t child) {
  int status = 0;
  checked(waitpid(child, &status, 0), "wait for a process");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

// Runs uroce-self-test as `uroce run` would. The finding is what it prints.
Finding ask_self_test(const host::Settings& settings, const char* question) {
  const Fd output(checked(memfd_create("uroce-doctor", MFD_CLOEXEC), "create a file"));
  const std::string program = settings.directory + "/uroce-self-test";
  enter_environment(settings);
  const int status = status_of(start_child([&] {
    dup2(output.get(), STDOUT_FILENO);
    dup2(output.get(), STDERR_FILENO);
    execl(program.c_str(), program.c_str(), question, nullptr);
    return 127;
  }));
  std::string text(2048, '\0');
  text.resize(checked(pread(output.get(), text.data(), text.size(), 0), "read a file"));
  while (text.ends_with('\n')) text.pop_back();
  if (text.empty()) text = fmt::format("{} ended with status {}", program, status);
  return {status == 0 ? Verdict::kGood : Verdict::kFailure, text};
}

Finding check_library(const host::Settings& settings) {
  Finding finding = ask_self_test(settings, "release");
  if (finding.verdict != Verdict::kGood) finding.text += "; install rdma-core's libibverbs";
  return finding;
}

Finding check_port(const host::Settings& given) {
  host::Settings settings = given;
  // Whatever would take the port everywhere, as rxe does, takes it on the loopback interface too.
  const bool wanted = !settings.netdevs.empty();
  if (!wanted) settings.netdevs = {"lo"};
  try {
    hold_ports(settings);
  } catch (const SetupError& error) {
    if (wanted || error.code() == EADDRINUSE) {
      return {wanted ? Verdict::kFailure : Verdict::kWarning, error.what()};
    }
  }
  return {Verdict::kGood, "free for uroce"};
}

Finding check_buffers(const host::Settings& /*settings*/) {
  constexpr uint32_t kAmple = 2 << 20;
  const Fd udp(checked(socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0), "open an IPv6 socket"));
  const uint32_t size = device::enlarge_socket(udp.get());
  if (size >= kAmple) return {Verdict::kGood, fmt::format("{} KiB", size / 1024)};
  return {Verdict::kWarning,
          fmt::format("{} KiB, which limits bandwidth on the wire; raise it with `sysctl -w "
                      "net.core.rmem_max=4194304 net.core.wmem_max=4194304`",
                      size / 1024)};
}

Finding check_mtu(const host::Settings& settings) {
  Finding finding{Verdict::kGood};
  for (const device::Port& port : hold_ports(settings)) {
    finding.text +=
        fmt::format("{}{} has {}", finding.text.empty() ? "" : ". ", port.name, port.mtu);
    if (!port.active) {
      finding.text += port.netdev.empty() ? ", and is down; run `uroce link up`"
                                          : fmt::format(", and is down; bring {} up", port.netdev);
    } else if (port.mtu < device::kMaxMtu) {
      finding.text += fmt::format("; for {}, run `ip link set {} mtu 4200` on both hosts",
                                  device::kMaxMtu, port.netdev);
    }
    if (!port.active || port.mtu < device::kMaxMtu) finding.verdict = Verdict::kWarning;
  }
  return finding;
}

// From child to parent, since a parent may often trace its child when others may not.
Finding check_direct_copy(const host::Settings& /*settings*/) {
  char byte = 0;
  const int error = status_of(start_child([&] {
    const iovec place{&byte, 1};
    return process_vm_readv(getppid(), &place, 1, &place, 1, 0) == 1 ? 0 : errno;
  }));
  if (error == 0) return {Verdict::kGood, "allowed between this user's processes"};
  return {Verdict::kWarning,
          fmt::format("process_vm_readv: {}, so large transfers within this host are copied twice. "
                      "To allow it, set the sysctl kernel.yama.ptrace_scope to 0, or start the "
                      "container with --cap-add SYS_PTRACE",
                      std::strerror(error))};
}

Finding check_traffic(const host::Settings& settings) {
  Finding finding = ask_self_test(settings, "traffic");
  if (finding.verdict != Verdict::kGood) finding.text += "; mend the findings above first";
  return finding;
}

}  // namespace

int doctor(const host::Settings& settings) {
  constexpr std::pair<const char*, Finding (*)(const host::Settings&)> kChecks[] = {
      {"libibverbs", check_library},      {"port 4791", check_port},
      {"socket buffers", check_buffers},  {"MTU", check_mtu},
      {"direct copy", check_direct_copy}, {"self-test", check_traffic}};
  constexpr const char* kWords[] = {"ok", "warn", "FAIL"};
  bool failed = false;
  for (const auto& [name, check] : kChecks) {
    Finding finding;
    try {
      finding = check(settings);
    } catch (const Error& error) {
      finding = {Verdict::kFailure, error.what()};
    }
    fmt::print("{:<5}{}: {}\n", kWords[static_cast<int>(finding.verdict)], name, finding.text);
    failed |= finding.verdict == Verdict::kFailure;
  }
  return failed ? 1 : 0;
}

}  // namespace uroce::tools
