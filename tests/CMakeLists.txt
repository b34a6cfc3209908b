warpfit_find_test_libraries()

# Tests load this in place of the driver, from beside their own binary.
file(GLOB fake_driver_sources CONFIGURE_DEPENDS hardware/fakes/*.cpp)
add_library(warpfit_fake_driver MODULE ${fake_driver_sources})
target_include_directories(warpfit_fake_driver PRIVATE .)
target_link_libraries(warpfit_fake_driver PRIVATE warpfit_options)
target_link_options(warpfit_fake_driver PRIVATE LINKER:-soname,libcuda.so.1)
set_target_properties(warpfit_fake_driver PROPERTIES
  OUTPUT_NAME cuda
  SUFFIX .so.1
  CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fakes)

# And this in place of NVRTC.
set(faulty_nvrtc_source ${CMAKE_CURRENT_SOURCE_DIR}/jit/fakes/nvrtc.cpp)
add_library(faulty_nvrtc MODULE ${faulty_nvrtc_source})
target_link_libraries(faulty_nvrtc PRIVATE warpfit_options)
set_target_properties(faulty_nvrtc PROPERTIES
  CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fakes)

# And this in place of the cutlass module.
set(fake_cutlass_source ${CMAKE_CURRENT_SOURCE_DIR}/staged/fakes/module.cpp)
add_library(warpfit-cutlass MODULE ${fake_cutlass_source})
target_link_libraries(warpfit-cutlass PRIVATE warpfit_options)
set_target_properties(warpfit-cutlass PROPERTIES
  CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fakes)

# The fuzz target of scripts/fuzz, with a seeded driver in place of libFuzzer.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_executable(warpfit_fuzz ${fuzz_sources})
target_link_libraries(warpfit_fuzz PRIVATE warpfit_core)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM test_sources ${fake_driver_sources} ${faulty_nvrtc_source} ${fake_cutlass_source} ${fuzz_sources})
add_executable(warpfit_tests ${test_sources})
add_dependencies(warpfit_tests warpfit_fake_driver faulty_nvrtc warpfit-cutlass)
target_include_directories(warpfit_tests PRIVATE .)
target_link_libraries(warpfit_tests PRIVATE warpfit_commands Eigen3::Eigen GTest::gmock GTest::gtest_main rapidcheck)
# Test code is most of the build and little of the run time.
target_compile_options(warpfit_tests PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(attention/reference.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

add_test(NAME warpfit_tests COMMAND warpfit_tests)
# The build's NVRTC may be in a wheel, off the loader's path.
set_tests_properties(warpfit_tests PROPERTIES ENVIRONMENT WARPFIT_NVRTC=${WARPFIT_BUILD_NVRTC})
