# The default bundle. No other target depends on it: they find it at run time, beside themselves.
add_executable(warpfit_build_default_bundle tools/build_default_bundle.cpp)
target_link_libraries(warpfit_build_default_bundle PRIVATE warpfit_core)
set_target_properties(warpfit_build_default_bundle PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)

set(bundle_file ${PROJECT_BINARY_DIR}/lib/${default_bundle})
add_custom_command(
  OUTPUT ${bundle_file}
  # With its own cache, a change to the library compiles only the kernels that it touches.
  COMMAND ${CMAKE_COMMAND} -E env --unset=WARPFIT_DISABLE WARPFIT_NVRTC=${WARPFIT_BUILD_NVRTC}
          WARPFIT_CACHE_DIR=${PROJECT_BINARY_DIR}/generated/bundle_cache ASAN_OPTIONS=detect_leaks=0
          $<TARGET_FILE:warpfit_build_default_bundle> ${bundle_file}
  DEPENDS warpfit_build_default_bundle
  COMMENT "Compiling the default bundle"
  VERBATIM)

# Copies, so that each of these folders can move to another machine.
set(bundle_copies ${PROJECT_BINARY_DIR}/bin/${default_bundle})
if(WARPFIT_PYTHON)
  list(APPEND bundle_copies ${PROJECT_BINARY_DIR}/python/warpfit/${default_bundle})
endif()
foreach(copy IN LISTS bundle_copies)
  add_custom_command(OUTPUT ${copy} DEPENDS ${bundle_file} COMMENT "Copying the default bundle"
                     COMMAND ${CMAKE_COMMAND} -E copy ${bundle_file} ${copy} VERBATIM)
endforeach()
add_custom_target(warpfit_default_bundle ALL DEPENDS ${bundle_copies})

if(SKBUILD)
  install(FILES ${bundle_file} DESTINATION warpfit COMPONENT python)
else()
  install(FILES ${bundle_file} TYPE LIB COMPONENT library)
endif()
