warpfit_find_test_libraries()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
# These are libraries that tests load in place of NVIDIA's.
list(FILTER test_sources EXCLUDE REGEX "/fakes/[^/]*$")
add_executable(warpfit_tests ${test_sources})
target_include_directories(warpfit_tests PRIVATE .)
target_link_libraries(warpfit_tests PRIVATE warpfit_core Eigen3::Eigen GTest::gmock GTest::gtest_main rapidcheck)
# Test code is most of the build and little of the run time.
target_compile_options(warpfit_tests PRIVATE $<$<CONFIG:Release>:-O1>)

add_test(NAME warpfit_tests COMMAND warpfit_tests)
