# A script: writes OUTPUT, which defines jit::embedded_headers() from HEADERS, paths relative to ROOT.
set(rows "")
foreach(header IN LISTS HEADERS)
  file(READ ${ROOT}/${header} text)
  string(APPEND rows "{\"${header}\", R\"embedded(${text})embedded\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"jit/embedded.hpp\"
std::span<const warpfit::jit::Header> warpfit::jit::embedded_headers() {
  static constexpr Header kHeaders[] = {
${rows}};
  return kHeaders;
}
")
