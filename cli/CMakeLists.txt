file(GLOB command_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM command_sources main.cpp)
add_library(warpfit_commands STATIC ${command_sources})
target_link_libraries(warpfit_commands PUBLIC warpfit_core)

add_executable(warpfit_cli main.cpp)
target_link_libraries(warpfit_cli PRIVATE warpfit_commands CLI11::CLI11)
set_target_properties(warpfit_cli PROPERTIES OUTPUT_NAME warpfit)
# Parsing and printing take long to optimise and no time to run.
foreach(target warpfit_commands warpfit_cli)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

if(SKBUILD)
  install(TARGETS warpfit_cli DESTINATION warpfit/bin COMPONENT python)
else()
  install(TARGETS warpfit_cli COMPONENT command)
endif()
