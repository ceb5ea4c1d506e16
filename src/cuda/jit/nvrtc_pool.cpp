#include "cuda/jit/nvrtc_pool.hpp"

#include <algorithm>
#include <array>
#include <csignal>

#include "base/fail.hpp"
#include "cuda/driver/driver.hpp"

namespace hotloop::cuda {
namespace {

/// Each takes about 130 MB.
constexpr size_t kMostCopies = 3;

class NvrtcProgram {
 public:
  NvrtcProgram(const Nvrtc& nvrtc, const NvrtcJob& job) : nvrtc_(nvrtc), job_(job) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const auto& [name, text] : job.headers) {
      names.push_back(name.c_str());
      texts.push_back(text);
    }
    nvrtc.nvrtcCreateProgram(&program_, job.text.c_str(), (job.name + ".cu").c_str(),
                             static_cast<int>(names.size()), texts.data(), names.data());
  }
  NvrtcProgram(const NvrtcProgram&) = delete;
  NvrtcProgram& operator=(const NvrtcProgram&) = delete;
  ~NvrtcProgram() { nvrtc_.nvrtcDestroyProgram.attempt(&program_); }

  nvrtcResult compile() {
    std::vector<const char*> options;
    for (const std::string& option : job_.options) options.push_back(option.c_str());
    // Two copies that each raised the process's limit and put it back could leave it raised.
    options.push_back("--modify-stack-limit=false");
    return nvrtc_.nvrtcCompileProgram.attempt(program_, static_cast<int>(options.size()),
                                              options.data());
  }

  std::string log() const {
    const std::string text = read(nvrtc_.nvrtcGetProgramLogSize, nvrtc_.nvrtcGetProgramLog);
    return text.substr(0, text.find('\0'));
  }

  std::string cubin() const { return read(nvrtc_.nvrtcGetCUBINSize, nvrtc_.nvrtcGetCUBIN); }

 private:
  std::string read(const auto& get_size, const auto& get) const {
    size_t count = 0;
    get_size(program_, &count);
    std::string bytes(count, '\0');
    get(program_, bytes.data());
    return bytes;
  }

  const Nvrtc& nvrtc_;
  const NvrtcJob& job_;
  nvrtcProgram program_ = nullptr;
};

/// While it parses its first program, NVRTC has its own handlers for three signals, which end the
/// process. It then puts the old ones back without their flags. So that program is one that fails
/// at once, copies take turns at it, and the handlers are restored whole.
void start(const Nvrtc& nvrtc, const std::vector<std::string>& options) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  constexpr std::array kSignals = {SIGINT, SIGTERM, SIGXFSZ};
  std::array<struct sigaction, kSignals.size()> handlers{};
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], nullptr, &handlers[i]);
  const NvrtcJob job{"start", "#error", options};
  NvrtcProgram(nvrtc, job).compile();
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &handlers[i], nullptr);
}

}  // namespace

template <>
void throw_status(nvrtcResult status, const char* function) {
  fail<DeviceError>("{} failed with {}", function, nvrtc().nvrtcGetErrorString.attempt(status));
}

std::string Nvrtc::compile(const NvrtcJob& job) const {
  std::call_once(started, start, *this, job.options);
  NvrtcProgram program(*this, job);
  if (const nvrtcResult status = program.compile()) {
    fail<DeviceError>("kernel {} did not compile ({}); set HOTLOOP_DUMP to keep its source\n{}",
                      job.name, nvrtcGetErrorString.attempt(status), program.log());
  }
  return program.cubin();
}

const Nvrtc& nvrtc() {
  static const auto& loaded = *new Nvrtc(open_toolkit_library("libnvrtc", "nvidia-cuda-nvrtc"));
  return loaded;
}

/// With no copy, it stands for the process's own NVRTC.
struct NvrtcPool::Seat {
  std::once_flag filled;
  std::unique_ptr<const Nvrtc> copy;
};

NvrtcPool::NvrtcPool(size_t threads)
    : seats_(std::clamp<size_t>(threads / kThreadsEach, 1, 1 + kMostCopies)) {}

std::shared_ptr<const Nvrtc> NvrtcPool::take() {
  const auto users = [](const std::weak_ptr<Seat>& seat) {
    return static_cast<size_t>(seat.use_count());
  };
  std::unique_lock lock(mutex_);
  auto chosen =
      std::ranges::find_if(seats_, [&](auto& seat) { return users(seat) < kThreadsEach; });
  if (chosen == seats_.end()) chosen = std::ranges::min_element(seats_, {}, users);
  std::shared_ptr<Seat> seat = chosen->lock();
  if (!seat) *chosen = seat = std::make_shared<Seat>();
  lock.unlock();

  if (chosen != seats_.begin()) {
    std::call_once(seat->filled, [&] {
      if (auto library = nvrtc().library.duplicate())
        seat->copy = std::make_unique<Nvrtc>(*library);
    });
  }
  return {seat, seat->copy ? seat->copy.get() : &nvrtc()};
}

}  // namespace hotloop::cuda
