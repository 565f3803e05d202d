# fortile_add_library(<name> SOURCES <file>... [OPTIONS <flag>...] [FLAGS_FROM <target>])
#
# Runs `fortile build` when a source or a file that it includes changes. The target <name> carries the archive, the
# Fortran modules, the C header and the system's libraries. Needs CMake 3.20, with C and Fortran enabled.
#
# The sources get the Fortran flags, definitions and include directories of the target that FLAGS_FROM names, or else
# those of a new target in the current directory.

# At build time, this file converts the properties that _fortile_write_properties stored into a response file.
if(CMAKE_SCRIPT_MODE_FILE)
  include("${PROPERTIES_FILE}")
  list(TRANSFORM definitions PREPEND -D)
  list(TRANSFORM include_directories PREPEND -I)
  foreach(argument IN LISTS options definitions include_directories)
    if(argument MATCHES "^SHELL:(.*)")
      string(APPEND flags " ${CMAKE_MATCH_1}")
    elseif(NOT argument MATCHES "^(-[DI])?$")
      string(REGEX REPLACE "[^A-Za-z0-9_=./-]" "\\\\\\0" argument "${argument}")
      string(APPEND flags " ${argument}")
    endif()
  endforeach()
  file(WRITE "${RESPONSE_FILE}" "${flags}\n")
  return()
endif()

find_program(FORTILE_EXECUTABLE fortile REQUIRED)

# Runs at the end of the directory, when CMAKE_Fortran_FLAGS has its final value.
function(_fortile_write_properties target properties_file)
  set(content "set(flags [==[${CMAKE_Fortran_COMPILER_ARG1} ${CMAKE_Fortran_FLAGS}")
  foreach(configuration IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
    string(TOUPPER "${configuration}" suffix)
    string(APPEND content " $<$<CONFIG:${configuration}>:${CMAKE_Fortran_FLAGS_${suffix}}>")
  endforeach()
  set(format "$<TARGET_PROPERTY:${target},Fortran_FORMAT>")
  string(APPEND content
    " $<TARGET_PROPERTY:${target},COMPILE_FLAGS>"
    " $<$<STREQUAL:${format},FIXED>:-ffixed-form>$<$<STREQUAL:${format},FREE>:-ffree-form>"
    " $<$<BOOL:$<TARGET_PROPERTY:${target},Fortran_PREPROCESS>>:-cpp>]==])\n"
    "set(options [==[$<TARGET_PROPERTY:${target},COMPILE_OPTIONS>]==])\n"
    "set(definitions [==[$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>]==])\n"
    "set(include_directories [==[$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>]==])\n")
  file(GENERATE OUTPUT "${properties_file}" CONTENT "${content}" CONDITION "$<COMPILE_LANGUAGE:Fortran>" TARGET ${target})
endfunction()

function(fortile_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "FLAGS_FROM" "SOURCES;OPTIONS")
  string(MAKE_C_IDENTIFIER "fortile_${name}" stem)
  string(TOLOWER "${stem}" stem)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${stem}.lib")
  set(archive "${folder}/lib${stem}.a")
  file(MAKE_DIRECTORY "${folder}")
  if(NOT given_FLAGS_FROM)
    # This target is never built. It only inherits the properties of the directory.
    set(given_FLAGS_FROM ${stem}_flags)
    file(CONFIGURE OUTPUT "${stem}_flags.f90" CONTENT "")
    add_library(${stem}_flags OBJECT EXCLUDE_FROM_ALL "${CMAKE_CURRENT_BINARY_DIR}/${stem}_flags.f90")
  endif()
  set(properties_file "${CMAKE_CURRENT_BINARY_DIR}/${stem}-$<CONFIG>.cmake")
  cmake_language(EVAL CODE "cmake_language(DEFER CALL _fortile_write_properties ${given_FLAGS_FROM} [==[${properties_file}]==])")
  add_custom_command(
    OUTPUT "${archive}"
    COMMAND "${CMAKE_COMMAND}" "-DPROPERTIES_FILE=${properties_file}" "-DRESPONSE_FILE=${folder}/${stem}.fflags"
            -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    COMMAND "${CMAKE_COMMAND}" -E env --unset=FFLAGS "FC=${CMAKE_Fortran_COMPILER}" "CC=${CMAKE_C_COMPILER}"
            "${FORTILE_EXECUTABLE}" build ${given_SOURCES} "--fflags='@${folder}/${stem}.fflags'" ${given_OPTIONS}
            --name "${name}" -o "${folder}"
    DEPENDS ${given_SOURCES} "${FORTILE_EXECUTABLE}" "${properties_file}"
    DEPFILE "${folder}/${stem}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    VERBATIM)
  add_custom_target(${stem} DEPENDS "${archive}")

  find_package(Threads REQUIRED)
  find_package(OpenMP COMPONENTS C)
  add_library(${name} STATIC IMPORTED GLOBAL)
  add_dependencies(${name} ${stem})
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION "${archive}" IMPORTED_LINK_INTERFACE_LANGUAGES "C;Fortran")
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_options(${name} INTERFACE "LINKER:--wrap=free,--wrap=realloc")
  target_link_libraries(${name} INTERFACE m ${CMAKE_DL_LIBS} Threads::Threads ${OpenMP_C_LIBRARIES})
endfunction()
