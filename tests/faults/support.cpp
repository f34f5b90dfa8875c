#include "tests/faults/support.h"

#include <dirent.h>
#include <infiniband/urocedv.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <fstream>

namespace verbs_test {
namespace {

constexpr uint32_t kLongestMessage = 512 * kKiB;
constexpr uint32_t kSendSize = 3000;
constexpr uint32_t kReceives = 16;
constexpr uint32_t kPhases = 251;

char heir_variable[64];
volatile sig_atomic_t heir_must_end = 0;

void exec_heir(int) {
  char* const environment[] = {heir_variable, nullptr};
  execle("/proc/self/exe", "heir", nullptr, environment);
  _exit(2);
}

[[gnu::constructor]] void be_heir() {
  const char* text = std::getenv("FAULT_HEIR");
  void* start = nullptr;
  size_t size = 0;
  if (text == nullptr || std::sscanf(text, "%p %zu", &start, &size) != 2) return;
  void* memory = mmap(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  signal(SIGTERM, [](int) { heir_must_end = 1; });
  const sigset_t none{};
  sigprocmask(SIG_SETMASK, &none, nullptr);
  while (heir_must_end == 0) sched_yield();
  const auto* bytes = static_cast<const char*>(memory);
  _exit(bytes[0] == 0 && std::memcmp(bytes, bytes + 1, size - 1) == 0 ? 0 : 1);
}

}  // namespace

int rounds() {
  const char* text = std::getenv("FAULT_ROUNDS");
  return text != nullptr ? std::stoi(text) : 6;
}

// The moments depend on the scheduler, so a seed would replay nothing.
uint32_t random_below(uint32_t bound) { return arc4random_uniform(bound); }

ibv_mr* make_region(End& end, size_t size, bool mappable) {
  // Closing the context frees a mappable buffer.
  void* memory = mappable ? urocedv_alloc_buf(end.context, size) : end.make_memory(size).data;
  made(memory);
  return end.make_mr(memory, size, kFullAccess);
}

Traffic::Traffic(Session& session, const Path& path, bool mappable, const QpSpec& spec)
    : qp(session.make_qp(spec)),
      session_(session),
      source_(session.make_buffer(kLongestMessage + kPhases)),
      copy_(session.make_buffer(kLongestMessage)),
      inbox_(session.make_buffer(size_t{kReceives} * kSendSize)) {
  source_.fill();
  const ibv_mr* region = make_region(session, 8 + kLongestMessage, mappable);
  prepare_heir(*region);
  target_ = session.exchange({address_of(region->addr), region->rkey});
  session.join(qp, path);
  for (uint32_t slot = 0; slot < kReceives; ++slot) post_receive(slot);
  session.meet();
}

void Traffic::post_receive(uint64_t slot) const {
  qp.receive(slot, {inbox_.part(slot * kSendSize, kSendSize)});
}

ibv_wc_status Traffic::complete(const Work& work) const {
  qp.post(work);
  return qp.send_cq.next().status;
}

ibv_wc_status Traffic::step() {
  const uint32_t length = 1 + random_below(kLongestMessage >> random_below(16));
  const uint32_t from = steps_ % kPhases;
  const Remote data{target_.addr + 8, target_.rkey};
  ibv_wc_status status = complete({IBV_WR_RDMA_WRITE, {source_.part(from, length)}, data});
  if (status != IBV_WC_SUCCESS) return status;
  status = complete({IBV_WR_RDMA_READ, {copy_.part(0, length)}, data});
  if (status != IBV_WC_SUCCESS) return status;
  if (std::memcmp(copy_.data, source_.data + from, length) != 0) give_up("the data differs");
  status = complete({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                     .local = {copy_.part(0, 8)},
                     .remote = target_,
                     .compare_add = 1});
  if (status != IBV_WC_SUCCESS) return status;
  if (copy_.word(0) != steps_++) give_up("an atomic was lost or doubled");
  return complete({IBV_WR_SEND, {source_.part(from, kSendSize)}});
}

bool Traffic::receive() {
  while (const auto wc = qp.recv_cq.poll()) {
    if (wc->status == IBV_WC_WR_FLUSH_ERR) return false;
    if (wc->status != IBV_WC_SUCCESS) give_up(ibv_wc_status_str(wc->status));
    if (!inbox_.holds(wc->wr_id * kSendSize, kSendSize, received_++ % kPhases)) {
      give_up("a message was lost, doubled or corrupted");
    }
    post_receive(wc->wr_id);
  }
  return true;
}

void Traffic::exchange(int steps, Where where) {
  for (int i = 0; i < steps; ++i) {
    if (const ibv_wc_status status = step()) give_up(ibv_wc_status_str(status), where);
    session_.await([&] { return receive() && received_ >= steps_; }, where);
  }
}

pid_t start_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child < 0) give_up("cannot fork");
  if (child > 0) return child;
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

int status_of(pid_t child) {
  int status = 0;
  if (waitpid(child, &status, 0) != child) give_up("cannot wait for a child");
  return status;
}

void prepare_heir(const ibv_mr& region) {
  std::snprintf(heir_variable, sizeof heir_variable, "FAULT_HEIR=%p %zu", region.addr,
                region.length);
  signal(SIGUSR1, exec_heir);
}

std::vector<int> open_descriptors() {
  std::vector<int> numbers;
  DIR* directory = opendir("/proc/self/fd");
  made(directory);
  while (const dirent* entry = readdir(directory)) {
    if (entry->d_name[0] != '.') numbers.push_back(std::stoi(entry->d_name));
  }
  std::erase(numbers, dirfd(directory));
  closedir(directory);
  return numbers;
}

int count_mappings(const std::string& name) {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find(name) != line.npos ? 1 : 0;
  return count;
}

}  // namespace verbs_test
