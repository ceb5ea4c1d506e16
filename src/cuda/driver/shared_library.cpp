#include "cuda/driver/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <vector>

#include "base/environment.hpp"
#include "base/fail.hpp"

namespace hotloop::cuda {
namespace {

namespace fs = std::filesystem;

void append(std::vector<fs::path>& folders, const std::vector<fs::path>& more) {
  folders.insert(folders.end(), more.begin(), more.end());
}

std::vector<fs::path> folders_named_by(const char* variable) {
  std::istringstream list(environment(variable));
  std::vector<fs::path> folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (folder.starts_with('/')) folders.emplace_back(folder);
  }
  return folders;
}

std::vector<fs::path> entries_of(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> entries;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) entries.push_back(entry.path());
  }
  return entries;
}

/// The folders of Python packages that go with a folder of programs.
std::vector<fs::path> packages_beside(const fs::path& programs) {
  std::vector<fs::path> folders = entries_of(programs.parent_path() / "lib", "python3");
  for (fs::path& folder : folders) folder /= "site-packages";
  return folders;
}

fs::path folder_of_this_program() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path();
}

/// Where pip may have installed this code. A wheel's module and command are one level below that
/// folder, and a command that pip built itself is among the environment's programs.
std::vector<fs::path> own_package_folders() {
  Dl_info unused;
  link_map* self = nullptr;
  if (dladdr1(reinterpret_cast<void*>(&own_package_folders), &unused,
              reinterpret_cast<void**>(&self), RTLD_DL_LINKMAP) == 0) {
    return {};
  }
  if (*self->l_name != '\0') return {fs::path(self->l_name).parent_path().parent_path()};
  std::vector<fs::path> folders = packages_beside(folder_of_this_program());
  folders.push_back(folder_of_this_program().parent_path());
  return folders;
}

/// The folders of Python packages that the process has loaded modules from, and those of the
/// interpreters beside this program or on the PATH.
std::vector<fs::path> other_package_folders() {
  std::vector<fs::path> folders;
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t /*size*/, void* found) {
        constexpr std::string_view kEnding = "-packages/";
        const std::string_view path = module->dlpi_name;
        if (const size_t at = path.find(kEnding); at != std::string_view::npos) {
          static_cast<std::vector<fs::path>*>(found)->emplace_back(
              path.substr(0, at + kEnding.size()));
        }
        return 0;
      },
      &folders);
  append(folders, folders_named_by("PYTHONPATH"));
  append(folders, packages_beside(folder_of_this_program()));
  for (const fs::path& programs : folders_named_by("PATH")) {
    append(folders, packages_beside(programs));
  }
  folders.erase(std::unique(folders.begin(), folders.end()), folders.end());
  return folders;
}

std::vector<fs::path> wheel_folders(const std::vector<fs::path>& package_folders) {
  std::vector<fs::path> folders;
  for (const fs::path& packages : package_folders) {
    if (!packages.is_absolute()) continue;
    // CUDA 12 has a folder for each library.
    for (const char* name : {"cu13", "cudnn", "cuda_nvrtc", "cublas"}) {
      folders.push_back(packages / "nvidia" / name / "lib");
    }
  }
  return folders;
}

/// Tried before the system's loader, whose libcudnn.so.9 may be one for an older CUDA.
std::vector<fs::path> preferred_folders() {
  std::vector<fs::path> folders = folders_named_by("LD_LIBRARY_PATH");
  append(folders, wheel_folders(own_package_folders()));
  return folders;
}

std::vector<fs::path> fallback_folders() {
  std::vector<fs::path> folders;
  for (const fs::path& toolkit : folders_named_by("CUDA_HOME")) {
    append(folders, {toolkit / "lib64", toolkit / "lib"});
  }
  append(folders, wheel_folders(other_package_folders()));
  append(folders, {"/usr/local/cuda/lib64", "/usr/local/nvidia/lib64"});
  return folders;
}

void* open(const fs::path& path) { return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL); }

void* open_first(const std::vector<fs::path>& folders, const std::string& file_name) {
  for (const fs::path& folder : folders) {
    if (void* handle = open(folder / file_name)) return handle;
  }
  return nullptr;
}

/// NVRTC opens its built-in functions by bare name, which finds them in a folder that the system's
/// loader does not know only if they are loaded already.
void open_companions(const fs::path& library) {
  const std::string name = library.filename();
  const std::string prefix = name.substr(0, name.find('.')) + "-builtins.so.";
  for (const fs::path& companion : entries_of(library.parent_path(), prefix)) open(companion);
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& file_name, const char* remedy)
    : handle_(dlopen(file_name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD)) {
  if (handle_ == nullptr) handle_ = open_first(preferred_folders(), file_name);
  if (handle_ == nullptr) handle_ = open(file_name);
  if (handle_ == nullptr) {
    const std::string reason = dlerror();
    handle_ = open_first(fallback_folders(), file_name);
    if (handle_ == nullptr) fail<DeviceError>("cannot load {}; {}", reason, remedy);
  }
  const link_map* loaded = nullptr;
  path_ = dlinfo(handle_, RTLD_DI_LINKMAP, &loaded) == 0 ? loaded->l_name : file_name;
  open_companions(path_);
}

std::optional<SharedLibrary> SharedLibrary::duplicate() const {
  // Writing past that limit would end the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY)
    return {};
  // The loader loads each file once, so it must be another file. It also knows the file by its
  // path, which no other may take meanwhile, so the descriptor stays open.
  const int file = memfd_create(fs::path(path_).filename().c_str(), MFD_CLOEXEC);
  if (file < 0) return {};
  const std::string name = fmt::format("/proc/self/fd/{}", file);
  std::error_code error;
  fs::copy_file(path_, name, fs::copy_options::overwrite_existing, error);
  SharedLibrary copy = *this;
  copy.handle_ = error ? nullptr : open(name);
  copy.unloader_ = {copy.handle_, [file](void* handle) {
                      if (handle != nullptr) dlclose(handle);
                      close(file);
                    }};
  return copy.handle_ != nullptr ? std::optional(copy) : std::nullopt;
}

void* SharedLibrary::find(const char* function) const {
  void* address = dlsym(handle_, function);
  if (address == nullptr) {
    fail<DeviceError>("{} has no function {}; install a version made for CUDA 12.4 or later", path_,
                      function);
  }
  return address;
}

}  // namespace hotloop::cuda
