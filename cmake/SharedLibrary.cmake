# warpfit::warpfit, the library that users link, and its CMake package.
include(CMakePackageConfigHelpers)

file(CONFIGURE OUTPUT generated/shared_library.cpp CONTENT "// CMake wants a source; the code is in warpfit_core.\n")
add_library(warpfit SHARED ${PROJECT_BINARY_DIR}/generated/shared_library.cpp)
add_library(warpfit::warpfit ALIAS warpfit)
target_compile_features(warpfit PUBLIC cxx_std_20)
target_include_directories(warpfit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(warpfit PRIVATE $<BUILD_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,warpfit_core>>)
target_link_options(warpfit PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map LINKER:--no-undefined)
set_target_properties(warpfit PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/warpfit)
write_basic_package_version_file(warpfitConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS warpfit EXPORT warpfit COMPONENT library)
install(DIRECTORY include/warpfit TYPE INCLUDE COMPONENT library)
install(EXPORT warpfit NAMESPACE warpfit:: FILE warpfitConfig.cmake DESTINATION ${package_folder} COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/warpfitConfigVersion.cmake DESTINATION ${package_folder} COMPONENT library)
