# Each dependency is an installed package if there is one, and a pinned release otherwise.
include(FetchContent)

# Headers only: the project's own CMake files are not run, so it adds no tests and installs nothing.
function(warpfit_fetch_headers target name repository tag folder)
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(${name})
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} INTERFACE ${${name}_SOURCE_DIR}/${folder})
  target_compile_definitions(${target} INTERFACE ${ARGN})
endfunction()

find_package(Threads REQUIRED)

find_package(fmt 9 QUIET)
if(NOT fmt_FOUND)
  warpfit_fetch_headers(fmt::fmt-header-only fmt https://github.com/fmtlib/fmt 9.1.0 include)
endif()

# Header-only, fmt would add seconds to every file, and some distributions ship no static library of it.
add_library(warpfit_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt.cpp)
target_include_directories(warpfit_fmt SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)

find_package(nlohmann_json 3.11 QUIET)
if(NOT nlohmann_json_FOUND)
  warpfit_fetch_headers(nlohmann_json::nlohmann_json json https://github.com/nlohmann/json v3.11.3 include)
endif()

find_package(Eigen3 3.4 QUIET NO_MODULE)
if(NOT Eigen3_FOUND)
  warpfit_fetch_headers(Eigen3::Eigen eigen https://gitlab.com/libeigen/eigen 3.4.0 .)
endif()

find_path(WARPFIT_XXHASH_INCLUDE_DIR xxhash.h)
if(WARPFIT_XXHASH_INCLUDE_DIR)
  add_library(warpfit_xxhash INTERFACE IMPORTED)
  target_include_directories(warpfit_xxhash INTERFACE ${WARPFIT_XXHASH_INCLUDE_DIR})
else()
  warpfit_fetch_headers(warpfit_xxhash xxhash https://github.com/Cyan4973/xxHash v0.8.2 .)
endif()
target_compile_definitions(warpfit_xxhash INTERFACE XXH_INLINE_ALL)

# Static, so that the wheel and the library need no other file.
find_path(WARPFIT_ZSTD_INCLUDE_DIR zstd.h)
find_library(WARPFIT_ZSTD_LIBRARY libzstd.a)
if(WARPFIT_ZSTD_INCLUDE_DIR AND WARPFIT_ZSTD_LIBRARY)
  add_library(warpfit_zstd INTERFACE IMPORTED)
  target_include_directories(warpfit_zstd INTERFACE ${WARPFIT_ZSTD_INCLUDE_DIR})
  target_link_libraries(warpfit_zstd INTERFACE ${WARPFIT_ZSTD_LIBRARY})
else()
  enable_language(C)
  warpfit_fetch_headers(warpfit_zstd_headers zstd https://github.com/facebook/zstd v1.5.6 lib)
  FetchContent_GetProperties(zstd)
  file(GLOB zstd_sources ${zstd_SOURCE_DIR}/lib/common/*.c ${zstd_SOURCE_DIR}/lib/*compress/*.c)
  add_library(warpfit_zstd STATIC ${zstd_sources})
  target_compile_definitions(warpfit_zstd PRIVATE ZSTD_DISABLE_ASM)
  target_link_libraries(warpfit_zstd PUBLIC warpfit_zstd_headers)
endif()

macro(warpfit_find_cli11)
  find_package(CLI11 2.1 QUIET)
  if(NOT CLI11_FOUND)
    warpfit_fetch_headers(CLI11::CLI11 cli11 https://github.com/CLIUtils/CLI11 v2.4.2 include)
  endif()
endmacro()

macro(warpfit_find_test_libraries)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest GIT_REPOSITORY https://github.com/google/googletest GIT_TAG v1.14.0 GIT_SHALLOW ON
                       SYSTEM FIND_PACKAGE_ARGS NAMES GTest)
  FetchContent_Declare(rapidcheck GIT_REPOSITORY https://github.com/emil-e/rapidcheck
                       GIT_TAG ff6af6fc683159deb51c543b065eba14dfcf329b SYSTEM FIND_PACKAGE_ARGS)
  FetchContent_MakeAvailable(googletest rapidcheck)
  if(NOT rapidcheck_FOUND)
    target_include_directories(rapidcheck SYSTEM INTERFACE $<BUILD_INTERFACE:${rapidcheck_SOURCE_DIR}/extras/gtest/include>)
  endif()
endmacro()
