# npu_farm_add_model(<name> MODEL <file> TARGET <target> [SELF_TEST] [OPTIONS <flags of farm tune>...])
#
# Tunes the model, exports it as <name>.c and <name>.h, and compiles those into the static library <name>.
# The library is made again when the model, a file among the options, or the options themselves change.
cmake_minimum_required(VERSION 3.20)

if(CMAKE_SCRIPT_MODE_FILE)
  # The export goes by the tuned file's hash, so that two libraries of one model cannot swap their builds.
  file(SHA256 "${TUNED}" artifact)
  execute_process(COMMAND "${FARM}" get ${artifact} ${FLAGS} -o "${SOURCE}" COMMAND_ERROR_IS_FATAL ANY)
  return()
endif()

find_program(NPU_FARM farm REQUIRED)

function(npu_farm_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SELF_TEST" "MODEL;TARGET" "OPTIONS")
  if(NOT arg_MODEL OR NOT (arg_TARGET OR arg_OPTIONS) OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Use npu_farm_add_model(<name> MODEL <file> TARGET <target> [SELF_TEST] [OPTIONS ...])")
  endif()
  cmake_path(ABSOLUTE_PATH arg_MODEL)
  set(inputs "${arg_MODEL}" "${NPU_FARM}")
  foreach(option IN LISTS arg_OPTIONS)
    cmake_path(ABSOLUTE_PATH option)
    if(EXISTS "${option}" AND NOT IS_DIRECTORY "${option}")
      list(APPEND inputs "${option}")
    endif()
  endforeach()
  if(arg_TARGET)
    list(PREPEND arg_OPTIONS --target "${arg_TARGET}")
  endif()
  set(flags "")
  if(arg_SELF_TEST)
    set(flags --self-test)
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/npu_farm/${name}")
  add_custom_command(
    OUTPUT "${folder}/${name}.c" "${folder}/${name}.h"
    BYPRODUCTS "${folder}/${name}.tflite"
    COMMAND "${NPU_FARM}" tune "${arg_MODEL}" ${arg_OPTIONS} -o "${folder}/${name}.tflite"
    COMMAND "${CMAKE_COMMAND}" "-DFARM=${NPU_FARM}" "-DTUNED=${folder}/${name}.tflite" "-DFLAGS=${flags}"
            "-DSOURCE=${folder}/${name}.c" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS ${inputs}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Tuning ${name} for Ethos-U"
    VERBATIM)
  add_library(${name} STATIC "${folder}/${name}.c" "${folder}/${name}.h")
  target_include_directories(${name} PUBLIC "${folder}")
endfunction()
