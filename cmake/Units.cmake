# Compiles each target's files several to a unit, which halves a full build. scripts/units.py chooses them.
find_program(python_for_units python3 NO_CACHE)
if(NOT python_for_units)
  return()
endif()
# By name: with a path in the compiler's command, choosing another Python would rebuild everything.
set(units_script python3 ${PROJECT_SOURCE_DIR}/scripts/units.py)
set(units_launcher ${units_script} compile ${CMAKE_CXX_COMPILER_LAUNCHER})

function(warpfit_compile_in_units target)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  set(files "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    get_source_file_property(is_generated ${source} TARGET_DIRECTORY ${target} GENERATED)
    if(EXISTS ${source} AND NOT is_generated)
      file(RELATIVE_PATH source ${folder} ${source})
      list(APPEND files ${source})
    endif()
  endforeach()
  execute_process(COMMAND ${units_script} list ${files} WORKING_DIRECTORY ${folder} OUTPUT_VARIABLE units
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

  string(REPLACE "\n" ";" units "${units}")
  set(ordered "")
  foreach(unit IN LISTS units)
    string(REPLACE "," ";" unit ${unit})
    list(GET unit 0 first)
    string(MAKE_C_IDENTIFIER ${first} name)
    list(TRANSFORM unit PREPEND ${folder}/)
    set_source_files_properties(${unit} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${name})
    list(APPEND ordered ${unit})
  endforeach()
  # A unit includes its files in the order of the target's sources, where each counts at its first place.
  set_target_properties(${target} PROPERTIES SOURCES "${ordered};${sources}" UNITY_BUILD ON UNITY_BUILD_MODE GROUP
                        CXX_COMPILER_LAUNCHER "${units_launcher}")
  # GCC takes an included file for a header, and collects garbage too eagerly for units of this size.
  target_compile_options(${target} PRIVATE
                         $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage --param=ggc-min-heapsize=400000>)
endfunction()

foreach(target warpfit_compiler warpfit_core warpfit_commands warpfit_extension warpfit_tests)
  if(TARGET ${target})
    warpfit_compile_in_units(${target})
  endif()
endforeach()
