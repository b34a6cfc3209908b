cmake_minimum_required(VERSION 3.25)
project(warpfit VERSION 0.1.0 DESCRIPTION "Transformer kernels that fit any NVIDIA GPU" LANGUAGES CXX)

option(WARPFIT_CLI "Build the warpfit command" ${PROJECT_IS_TOP_LEVEL})
option(WARPFIT_PYTHON "Build the Python extension" OFF)
option(WARPFIT_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
option(WARPFIT_SHARED "Build and install the shared library warpfit::warpfit" ON)
option(WARPFIT_DEFAULT_BUNDLE "Build and install the default bundle" ON)
option(WARPFIT_UNITS "Compile several files at a time: a faster full build, but a slower one after an edit" OFF)

include(GNUInstallDirs)
include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)

# What all of our own C++ is compiled with.
add_library(warpfit_options INTERFACE)
target_compile_features(warpfit_options INTERFACE cxx_std_20)
# Designated initialisers leave out fields that have defaults, which -Wextra would report.
target_compile_options(warpfit_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers)
target_compile_definitions(warpfit_options INTERFACE WARPFIT_VERSION="${PROJECT_VERSION}")
target_include_directories(warpfit_options INTERFACE include src .)
target_link_libraries(warpfit_options INTERFACE warpfit_fmt nlohmann_json::nlohmann_json warpfit_cuda_headers
                                                Threads::Threads ${CMAKE_DL_LIBS})

include(cmake/Kernels.cmake)

# The whole library with its internal headers, for the fronts and the tests.
file(GLOB_RECURSE core_sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS src/*.cpp)
list(REMOVE_ITEM core_sources ${compiler_sources})
add_library(warpfit_core STATIC ${core_sources} $<TARGET_OBJECTS:warpfit_compiler> ${embedded_headers_source}
                                ${built_in_source})
target_link_libraries(warpfit_core PUBLIC warpfit_options PRIVATE Eigen3::Eigen warpfit_xxhash warpfit_zstd warpfit_lz4
                                                          warpfit_minizip warpfit_archive warpfit_iberty)

set(default_bundle warpfit-default.bundle)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
           OUTPUT_VARIABLE bin_to_lib)
set_source_files_properties(src/jit/bundle.cpp PROPERTIES COMPILE_DEFINITIONS
                            "WARPFIT_DEFAULT_BUNDLE=\"${default_bundle}\";WARPFIT_BIN_TO_LIB=\"${bin_to_lib}\"")

if(WARPFIT_SHARED)
  include(cmake/SharedLibrary.cmake)
endif()
if(WARPFIT_CLI OR WARPFIT_TESTS)
  warpfit_find_cli11()
  add_subdirectory(cli)
endif()
if(WARPFIT_PYTHON)
  add_subdirectory(python)
endif()
if(WARPFIT_DEFAULT_BUNDLE)
  include(cmake/DefaultBundle.cmake)
endif()
if(WARPFIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(WARPFIT_UNITS)
  include(cmake/Units.cmake)
endif()
