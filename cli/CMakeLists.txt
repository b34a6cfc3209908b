file(GLOB cli_sources CONFIGURE_DEPENDS *.cpp)
add_executable(warpfit_cli ${cli_sources})
target_link_libraries(warpfit_cli PRIVATE warpfit_core CLI11::CLI11)
set_target_properties(warpfit_cli PROPERTIES OUTPUT_NAME warpfit)
# Parsing and printing take long to optimise and no time to run.
set_source_files_properties(main.cpp gpus.cpp explain.cpp run.cpp cache.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

if(SKBUILD)
  install(TARGETS warpfit_cli DESTINATION warpfit/bin COMPONENT python)
else()
  install(TARGETS warpfit_cli COMPONENT command)
endif()
