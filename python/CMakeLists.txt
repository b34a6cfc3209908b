find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_DIR
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# Distributions' DLPack is older than 1.2, which brought the C exchange API. Only the header is taken from either wheel.
find_file(dlpack_header dlpack.h PATHS ${python_paths} PATH_SUFFIXES tvm_ffi/include/dlpack torch/include/ATen
          NO_DEFAULT_PATH NO_CACHE)
if(NOT dlpack_header)
  message(FATAL_ERROR "dlpack.h was not found. Run: ${Python_EXECUTABLE} -m pip install apache-tvm-ffi")
endif()
configure_file(${dlpack_header} include/dlpack/dlpack.h COPYONLY)

set(package ${CMAKE_CURRENT_BINARY_DIR}/warpfit)
file(GLOB extension_sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(warpfit_extension STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN warpfit
                    ${extension_sources})
target_include_directories(warpfit_extension SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
target_link_libraries(warpfit_extension PRIVATE warpfit_core)
target_link_options(warpfit_extension PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(warpfit_extension PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

# Copies, so that the build folder holds a whole package that can move to another machine.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py *.pyi py.typed)
foreach(module IN LISTS modules)
  add_custom_command(OUTPUT ${module} DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${module} COMMENT "Copying ${module}"
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${module})
endforeach()
list(TRANSFORM modules PREPEND ${CMAKE_CURRENT_BINARY_DIR}/)
add_custom_target(warpfit_python ALL DEPENDS warpfit_extension ${modules})

if(SKBUILD)
  install(TARGETS warpfit_extension DESTINATION warpfit COMPONENT python)
  install(DIRECTORY warpfit DESTINATION . COMPONENT python PATTERN __pycache__ EXCLUDE)
  install(FILES _warpfit_command.py DESTINATION . COMPONENT python)
else()
  # torch.compile finds its backends in packages' metadata, which a wheel gets from pyproject.toml.
  file(CONFIGURE OUTPUT warpfit.dist-info/METADATA
       CONTENT "Metadata-Version: 2.1\nName: warpfit\nVersion: ${PROJECT_VERSION}\n")
  file(CONFIGURE OUTPUT warpfit.dist-info/entry_points.txt
       CONTENT "[torch_dynamo_backends]\nwarpfit = warpfit._compile:backend\n")
endif()
