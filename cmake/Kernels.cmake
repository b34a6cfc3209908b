# Puts kernels/ into the library: headers as text for NVRTC, and kernels/built_in as compiled images.
set(embedded_headers_source ${PROJECT_BINARY_DIR}/generated/embedded_headers.cpp)
set(built_in_source ${PROJECT_BINARY_DIR}/generated/built_in_images.cpp)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)

file(GLOB_RECURSE kernel_headers RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS kernels/*.cuh kernels/*.hpp)
add_custom_command(
  OUTPUT ${embedded_headers_source}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DHEADERS=${kernel_headers}"
          -DOUTPUT=${embedded_headers_source} -P ${CMAKE_CURRENT_LIST_DIR}/EmbedHeaders.cmake
  DEPENDS ${kernel_headers} ${CMAKE_CURRENT_LIST_DIR}/EmbedHeaders.cmake
  COMMENT "Embedding kernel headers"
  VERBATIM)

# The part of the library that the build itself runs.
set(compiler_sources src/hardware/architecture.cpp src/hardware/library.cpp src/hardware/table.cpp
                     src/hardware/target.cpp src/jit/nvrtc.cpp src/jit/ptx_check.cpp)
add_library(warpfit_compiler OBJECT ${compiler_sources})
target_link_libraries(warpfit_compiler PUBLIC warpfit_options)
add_executable(warpfit_compile_built_in tools/compile_built_in.cpp)
target_link_libraries(warpfit_compile_built_in PRIVATE warpfit_compiler)
set_target_properties(warpfit_compile_built_in PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)

file(GLOB built_in_kernels CONFIGURE_DEPENDS kernels/built_in/*.cu)
add_custom_command(
  OUTPUT ${built_in_source}
  # NVRTC keeps memory until exit, which would fail a sanitized build.
  COMMAND ${CMAKE_COMMAND} -E env WARPFIT_NVRTC=${WARPFIT_BUILD_NVRTC} ASAN_OPTIONS=detect_leaks=0
          $<TARGET_FILE:warpfit_compile_built_in> ${PROJECT_SOURCE_DIR} ${built_in_source} ${built_in_source}.d
          ${built_in_kernels}
  DEPENDS warpfit_compile_built_in ${built_in_kernels}
  DEPFILE ${built_in_source}.d
  COMMENT "Compiling built-in kernels"
  VERBATIM)
