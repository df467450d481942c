# Stands in for a Slicer build tree: its macros install just the files that they are given.
set(Slicer_USE_FILE CTest)
set(Slicer_EXTENSION_GENERATE_CONFIG CTest)
set(Slicer_EXTENSION_CPACK CTest)

if(NOT EXISTS "${EXTENSION_LICENSE_FILE}")
  message(FATAL_ERROR "Without EXTENSION_LICENSE_FILE, the package gets Slicer's licence.")
endif()

function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(GIVEN "WITH_GENERIC_TESTS;WITH_SUBDIR" NAME "SCRIPTS;RESOURCES" ${ARGN})
  if(GIVEN_WITH_SUBDIR)
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME package)
  endif()
  foreach(file ${GIVEN_SCRIPTS} ${GIVEN_RESOURCES})
    cmake_path(GET file PARENT_PATH directory)
    install(FILES ${file} DESTINATION ./${package}/${directory})
  endforeach()
endfunction()

function(slicer_add_python_unittest keyword script)
  add_test(NAME py_${script} COMMAND ${script})
endfunction()
