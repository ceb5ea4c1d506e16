# Writes OUTPUT, which defines embedded_headers() as the texts of the files in HEADERS.
set(entries "")
foreach(header IN LISTS HEADERS)
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"cuda/jit/embedded.hpp\"
namespace hotloop::cuda {
std::span<const EmbeddedHeader> embedded_headers() {
static constexpr EmbeddedHeader kHeaders[] = {
${entries}};
return kHeaders;
}
}
")
