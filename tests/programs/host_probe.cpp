// Stands where a device would, and drives its Host by commands on standard input. Each command gets
// one line "= RESULT". Packets and changes are printed as they come.
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <arpa/inet.h>
#include <iostream>
#include <map>
#include <sstream>

#include "common/error.h"
#include "device/snapshot.h"
#include "host/client/client.h"

using namespace uroce;

namespace {

class Probe final : public device::Host::Listener {
 public:
  void ports_changed() override { std::cout << "changed " << ports() << std::endl; }
  device::Snapshot snapshot() override { return {std::vector<device::QpSnapshot>(qps_)}; }

  // False at the end of the input.
  bool turn() {
    std::vector<pollfd> fds{{STDIN_FILENO, POLLIN}, {host_->fd(), POLLIN}};
    for (const auto& [slot, socket] : wires_) fds.push_back({socket.get(), POLLIN});
    poll(fds.data(), fds.size(), -1);
    if (fds[1].revents != 0) host_->service(*this);
    for (const auto& [slot, socket] : wires_) print_packets(slot, socket.get());
    if (fds[0].revents == 0) return true;
    std::string line;
    if (!std::getline(std::cin, line)) return false;
    std::istringstream words(line);
    std::string result;
    try {
      result = execute(words);
    } catch (const Error& error) {
      result = fmt::format("errno {}", error.code());
    }
    std::cout << "= " << result << std::endl;
    return true;
  }

 private:
  // A packet's label follows its BTH and XRCETH.
  static void print_packets(uint32_t slot, int socket) {
    char packet[256];
    for (ssize_t size = 0; (size = recv(socket, packet, sizeof packet, 0)) > 16;) {
      std::cout << "packet " << slot << ' ' << std::string(packet + 16, size - 16) << std::endl;
    }
  }

  static Gid to_gid(const std::string& text) {
    Gid gid;
    inet_pton(AF_INET6, text.c_str(), gid.bytes.data());
    return gid;
  }

  std::string ports() const {
    std::string text;
    for (const device::Port& port : host_->ports()) {
      text += fmt::format("{} {} {}", port.name, port.active ? "up" : "down", port.mtu);
      for (const Gid& gid : port.gids) text += ' ' + gid.text();
    }
    return text;
  }

  std::string members(const Gid& group) {
    std::vector<Slot> slots;
    host_->members(group, slots);
    std::string text;
    for (const Slot slot : slots) text += fmt::format("{} ", raw(slot));
    return text;
  }

  // Each opening adds one to the domain's first byte, and returns it.
  std::string open_domain(const std::string& path, int flags) {
    const Fd inode(open(path.c_str(), O_RDONLY | O_CREAT, 0600));
    domain_ = host_->open_xrc_domain(inode.get(), flags, 4096);
    char count = 0;
    checked(pread(domain_.get(), &count, 1, 0), "read");
    checked(pwrite(domain_.get(), &++count, 1, 0), "write");
    return std::to_string(count);
  }

  // Closes every descriptor and reuses the numbers, as a daemon might. Returns how many of the new
  // ones the host leaves alone, when it is called and then destroyed.
  std::string steal() {
    constexpr int kCount = 32;
    // The shim keeps our descriptors from libc's calls, and puts them from here up.
    constexpr int kFirst = 512;
    syscall(SYS_close_range, 3, ~0U, 0);
    const int file = open("/dev/null", O_RDONLY);
    for (int i = 0; i < kCount; ++i) fcntl(file, F_DUPFD, kFirst);
    std::string result;
    try {
      host_->join(to_gid("ff0e::1"), Slot{1});
    } catch (const Error& error) {
      result = fmt::format("errno {} ", error.code());
    }
    host_ = host::open_host(host::Settings::from_environment());
    int kept = 0;
    for (int fd = kFirst; fd < kFirst + kCount; ++fd)
      kept += static_cast<int>(fcntl(fd, F_GETFD) == 0);
    return result + std::to_string(kept);
  }

  std::string execute(std::istream& words) {
    std::string verb;
    std::string name;
    uint32_t number = 0;
    words >> verb >> name >> number;
    if (verb == "ports") return ports();
    if (verb == "local") return host_->is_local(to_gid(name)) ? "yes" : "no";
    if (verb == "members") return members(to_gid(name));
    if (verb == "xrc") return open_domain(name, static_cast<int>(number));
    if (verb == "xrc-close") domain_.reset();
    if (verb == "wire") wires_.emplace(number, host_->open_wire(std::stoul(name), Slot{number}));
    if (verb == "join") host_->join(to_gid(name), Slot{number});
    if (verb == "leave") host_->leave(to_gid(name), Slot{number});
    if (verb == "steal") return steal();
    if (verb == "qps") qps_ = std::stoul(name);
    return "ok";
  }

  std::unique_ptr<device::Host> host_ = host::open_host(host::Settings::from_environment());
  std::map<uint32_t, Fd> wires_;
  Fd domain_;
  size_t qps_ = 0;
};

}  // namespace

int main() try {
  Probe probe;
  while (probe.turn()) {
  }
} catch (const Error& error) {
  say(error.what());
  return 1;
}
