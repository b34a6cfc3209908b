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

# The C libraries are static, so that the wheel and the library need no other file.
function(warpfit_find_static name header)
  string(TOUPPER WARPFIT_${name} prefix)
  find_path(${prefix}_INCLUDE_DIR ${header} PATH_SUFFIXES lib${name})
  find_library(${prefix}_LIBRARY lib${name}.a)
  if(${prefix}_INCLUDE_DIR AND ${prefix}_LIBRARY)
    add_library(warpfit_${name} INTERFACE IMPORTED)
    target_include_directories(warpfit_${name} INTERFACE ${${prefix}_INCLUDE_DIR})
    target_link_libraries(warpfit_${name} INTERFACE ${${prefix}_LIBRARY})
  endif()
endfunction()

# If that found nothing, compiles the release's files that match SOURCES.
macro(warpfit_fetch_static name repository tag folder)
  if(NOT TARGET warpfit_${name})
    enable_language(C)
    cmake_parse_arguments(fetched "" "" "SOURCES;DEFINITIONS" ${ARGN})
    warpfit_fetch_headers(warpfit_${name}_headers ${name} ${repository} ${tag} ${folder})
    FetchContent_GetProperties(${name})
    list(TRANSFORM fetched_SOURCES PREPEND ${${name}_SOURCE_DIR}/)
    file(GLOB fetched_sources ${fetched_SOURCES})
    add_library(warpfit_${name} STATIC ${fetched_sources})
    target_compile_definitions(warpfit_${name} PRIVATE ${fetched_DEFINITIONS})
    target_link_libraries(warpfit_${name} PUBLIC warpfit_${name}_headers)
  endif()
endmacro()

warpfit_find_static(zstd zstd.h)
warpfit_fetch_static(zstd https://github.com/facebook/zstd v1.5.6 lib
                     SOURCES lib/common/*.c lib/*compress/*.c DEFINITIONS ZSTD_DISABLE_ASM)

warpfit_find_static(lz4 lz4.h)
warpfit_fetch_static(lz4 https://github.com/lz4/lz4 v1.9.4 lib SOURCES lib/lz4.c)

warpfit_find_static(z zlib.h)
warpfit_fetch_static(z https://github.com/madler/zlib v1.3.1 . SOURCES adler32.c crc32.c inf*.c zutil.c)

warpfit_find_static(minizip minizip/unzip.h)
warpfit_fetch_static(minizip https://github.com/madler/zlib v1.3.1 contrib
                     SOURCES contrib/minizip/unzip.c contrib/minizip/ioapi.c)
set_property(TARGET warpfit_minizip APPEND PROPERTY LINK_LIBRARIES warpfit_z)
set_property(TARGET warpfit_minizip APPEND PROPERTY INTERFACE_LINK_LIBRARIES warpfit_z)

# Only the demangler is linked, whose licence allows that in any program.
warpfit_find_static(iberty demangle.h)
warpfit_fetch_static(iberty https://sourceware.org/git/binutils-gdb.git binutils-2_40 include
                     SOURCES libiberty/cp-demangle.c libiberty/cp-demint.c
                     DEFINITIONS HAVE_STDLIB_H HAVE_STRING_H HAVE_LIMITS_H HAVE_ALLOCA_H)

# Only the reader of static archives is linked, which needs no other library. It has to be configured by its own files.
warpfit_find_static(archive archive.h)
if(NOT TARGET warpfit_archive)
  warpfit_fetch_headers(warpfit_archive archive https://github.com/libarchive/libarchive v3.7.7 libarchive)
  FetchContent_GetProperties(archive)
  block()
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
    foreach(part ACL BZip2 CAT CPIO EXPAT ICONV INSTALL LIBB2 LIBXML2 LZ4 LZMA OPENSSL TAR TEST UNZIP WERROR ZLIB ZSTD)
      set(ENABLE_${part} OFF)
    endforeach()
    add_subdirectory(${archive_SOURCE_DIR} ${archive_BINARY_DIR} EXCLUDE_FROM_ALL)
  endblock()
  target_link_libraries(warpfit_archive INTERFACE archive_static)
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
